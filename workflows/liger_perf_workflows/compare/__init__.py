"""`compare`: an op from each of its providers, side by side."""
