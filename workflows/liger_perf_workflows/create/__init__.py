"""`create`: from an op in PyTorch to a Liger kernel's pull request."""
