"""Observes a running job at the point where it draws a batch.

`feedbench watch` loads this package into the job's own Python, under another name. So it uses only relative imports,
the standard library of Python 3.8, and the frameworks that the job has imported itself.
"""
