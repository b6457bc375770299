"""From a formula to Triton kernels, and the host code that launches them."""
