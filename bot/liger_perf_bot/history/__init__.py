"""What each kernel took on each GPU, commit by commit: kept from finished stages, and read by the pages."""
