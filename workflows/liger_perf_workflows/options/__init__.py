"""From the words of a command to a request."""
