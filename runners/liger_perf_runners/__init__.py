"""What touches a GPU: checkouts, tracing, verifying, timing and child processes."""
