"""The optimize workflow: profile, search, finalize."""
