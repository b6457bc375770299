"""The commits that a job works on, and their source."""
