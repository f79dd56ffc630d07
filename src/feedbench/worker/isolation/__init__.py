"""The part of a job's isolation that works inside Python: the paths that its libraries use, and its trackers."""
