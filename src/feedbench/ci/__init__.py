"""Nightly jobs, pull requests, and runs that were measured in shards."""
