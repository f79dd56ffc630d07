"""Runs an unmodified script or notebook up to the call that trains, and hands that call to the jobs."""
