"""`feedbench diagnose`, and the findings of `feed` tests: checks, rules, fixes, trials and their output."""
