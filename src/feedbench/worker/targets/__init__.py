"""Loads the user's functions, from the working tree, a commit or a patch."""
