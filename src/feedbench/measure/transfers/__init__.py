"""Counts the bytes that are copied to and from the device."""
