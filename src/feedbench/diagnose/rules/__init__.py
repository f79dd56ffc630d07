"""The rules that turn measurements and checks into findings."""
