"""The experiments on a whole model."""
