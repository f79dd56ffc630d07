"""Describes a chain of calls for the rewrites, and compares a rewritten pipeline's data with the original's."""
