"""The fork server, and the main loop of the workers that it starts."""
