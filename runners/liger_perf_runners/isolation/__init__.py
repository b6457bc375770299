"""Keeps kernel code from the runner's files, network and processes. Nothing here imports torch."""
