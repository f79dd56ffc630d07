"""A performance regression suite for the way TensorFlow feeds its accelerators.

The public surface is the `feed` fixture, the pytest options, the `feedbench` command and the JSON documents.
Every module in this package is private, except `resident_data`.
"""

__version__ = "0.2.0"
