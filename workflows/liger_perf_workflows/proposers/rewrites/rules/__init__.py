"""One rule to a file. `catalog.py` lists them."""
