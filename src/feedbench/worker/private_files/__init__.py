"""Translates the paths that the kernel cannot keep private: URLs, and absolute paths where the job has a mirror."""
