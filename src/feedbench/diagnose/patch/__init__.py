"""Writes a fix into the user's source, and checks the patched program."""
