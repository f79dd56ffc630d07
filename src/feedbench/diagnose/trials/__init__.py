"""Finds the best fixes by measuring them."""
