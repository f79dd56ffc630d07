"""A worker ends each profile by copying a tensor of this unusual size from every GPU in use.

If that copy is missing, the profiler filled up or stopped early, even if it reported nothing.
"""

END_MARK_BYTES = 1052
