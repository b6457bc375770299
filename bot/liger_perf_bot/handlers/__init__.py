"""What the worker does about a comment, an attempt, an outcome and a checkpoint."""
