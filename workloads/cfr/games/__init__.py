"""The games, one to a file."""
