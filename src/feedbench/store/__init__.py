"""Reads and writes runs and baselines."""
