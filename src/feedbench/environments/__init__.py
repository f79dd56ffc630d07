"""What a side of a comparison is, and how its environment or source tree is built."""
