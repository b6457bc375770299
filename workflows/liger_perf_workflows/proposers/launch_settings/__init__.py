"""Finds where launch settings can be changed, fits a rule to a sweep, and writes it back."""
