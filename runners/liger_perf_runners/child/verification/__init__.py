"""Verification, in two processes: one runs the variant, and the other the original and the reference."""
