"""Measures a whole training step, and judges a patched model against the plain one."""
