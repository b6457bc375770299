"""What the stand-in remembers and does."""
