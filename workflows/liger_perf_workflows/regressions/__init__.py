"""Keeps kernels fast from commit to commit: `bench`, `bisect` and the scheduled `check`."""
