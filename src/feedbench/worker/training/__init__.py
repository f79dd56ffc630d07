"""Runs a training loop as a stream of timed steps."""
