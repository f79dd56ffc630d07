"""The kinds of input, and how their batches are read, counted and hashed."""
