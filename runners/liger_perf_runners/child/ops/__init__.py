"""Loads a version of Liger, and calls its op."""
