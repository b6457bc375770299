"""`bench`: a head against its merge base."""
