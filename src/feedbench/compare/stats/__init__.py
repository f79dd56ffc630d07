"""Statistics of times. Pure functions, which start no process and read no file."""
