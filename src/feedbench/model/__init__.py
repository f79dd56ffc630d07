"""The records that all other packages share. Standard library only."""
