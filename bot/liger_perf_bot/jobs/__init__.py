"""A job's life, and the events that change it."""
