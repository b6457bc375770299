"""The calls of an op that a job works with: recorded, chosen for timing, and sized for the machine."""
