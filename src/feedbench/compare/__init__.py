"""Compares cases: against a saved baseline, interleaved, and by bisection."""
