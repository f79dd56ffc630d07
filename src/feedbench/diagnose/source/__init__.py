"""Reads the user's source, for what other runs of it may do."""
