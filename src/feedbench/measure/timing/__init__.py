"""Times one process, and turns its timings into a sample."""
