"""Nightly jobs, and runs that were measured in shards."""
