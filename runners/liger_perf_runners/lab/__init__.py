"""The parent process: a scratch checkout, and the children that it starts."""
