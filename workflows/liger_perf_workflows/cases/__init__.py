"""One call of an op, and how to resize it."""
