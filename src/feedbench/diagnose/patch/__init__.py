"""Writes a recipe into a copy of the user's source, and keeps its formatting."""
