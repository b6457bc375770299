"""Where the pages are, and who may see them. Comments need these too."""
