"""Which fixes may be tried on a job, and what each one assumes."""
