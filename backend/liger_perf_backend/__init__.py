"""The torch.compile backend `liger_perf`, and the registry of kernels that it chooses from."""
