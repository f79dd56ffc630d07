"""Times epochs, counts transfers, watches the machine, and turns what was observed into metrics."""
