"""`feedbench doctor`: measures work whose answer is known, to check each metric on this machine."""
