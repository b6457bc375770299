"""The function that performs each experiment."""
