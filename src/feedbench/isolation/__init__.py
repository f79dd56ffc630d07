"""Keeps a measured job from changing files and from using the network. docs/isolation.md describes the design.

A worker calls `entry.enter`. Its parent runs a `guard.Guard`, which answers the system calls that the kernel holds.
"""
