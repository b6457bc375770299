"""The files through which the parent and a child talk."""
