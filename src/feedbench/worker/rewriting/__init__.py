"""Reads a pipeline as a chain of calls, builds it again by a recipe, and compares the two."""
