"""Measures a job's own loop while it runs, by giving it other batches at the point where it draws them."""
