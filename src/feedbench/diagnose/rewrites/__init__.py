"""Rewrites inside a pipeline: which are safe, and which combination is fastest."""
