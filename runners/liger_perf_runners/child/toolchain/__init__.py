"""The only code that touches the internals of Triton and torch."""
