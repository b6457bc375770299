"""What is to be written to GitHub."""
