"""Pure functions from metrics to verdicts."""
