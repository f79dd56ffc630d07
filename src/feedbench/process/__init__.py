"""Worker processes as their parent sees them, and the protocol that both ends share."""
