"""The threads that take up stored work."""
