"""Runs a real job with the observer, and makes a run of its records."""
