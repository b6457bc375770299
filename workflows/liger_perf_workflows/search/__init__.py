"""Variants, their ranking and their tables. It knows no particular proposer."""
