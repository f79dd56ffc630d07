"""A diagnosis as terminal text."""
