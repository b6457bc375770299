"""`check`: a branch against its own past."""
