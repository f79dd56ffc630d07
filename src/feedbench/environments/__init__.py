"""Parses the sides of a comparison, and builds their environments and source trees."""
