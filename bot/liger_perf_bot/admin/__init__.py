"""The operator's commands: `setup` and `doctor`."""
