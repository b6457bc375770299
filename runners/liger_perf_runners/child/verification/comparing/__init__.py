"""Holding a version's results against the original's."""
