"""The providers of an op, by the names that records use."""

LIGER, PYTORCH, COMPILED = "liger", "pytorch", "torch_compile"
# By the name of their folder in a checkout.
BACKENDS = ("cutile", "cutedsl")
TITLES = {
    PYTORCH: "PyTorch",
    COMPILED: "torch.compile",
    LIGER: "Liger (Triton)",
    "cutile": "Liger (cuTile)",
    "cutedsl": "Liger (CuTe DSL)",
}
# Liger's own op under torch.compile. `COMPILED` is PyTorch's version under it.
LIGER_COMPILED = "liger_compiled"
