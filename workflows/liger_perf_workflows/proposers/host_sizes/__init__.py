"""The sweep over the sizes that the host chooses, such as how many rows a chunk has."""
