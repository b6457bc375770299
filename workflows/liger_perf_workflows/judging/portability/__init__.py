"""What keeps a pull request safe on the GPUs and library versions that it was not measured on."""
