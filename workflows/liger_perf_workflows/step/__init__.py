"""`step` and `tune`: a whole training step, measured and made faster."""
