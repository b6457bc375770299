"""Reads and edits a kernel's source, with LibCST."""
