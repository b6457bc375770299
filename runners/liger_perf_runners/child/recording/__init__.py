"""Records the calls that Liger's benchmark scripts and tests make."""
