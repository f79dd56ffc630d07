"""Keeps a script and its callbacks from changing the user's files."""
