"""One module for each job of `process/protocol.py`."""
