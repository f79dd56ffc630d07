"""A worker ends each capture by reading a tensor of this odd size from every GPU in use.

A profiler that filled up or gave up early lacks that copy, whether or not it says so.
"""

END_MARK_BYTES = 1052
