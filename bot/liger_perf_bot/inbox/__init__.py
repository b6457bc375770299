"""From a webhook to a stored delivery, and the commands in a comment."""
