"""From an op in PyTorch to its formula."""
