"""Verdicts from raw timings."""
