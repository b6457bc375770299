"""Source rewrites that need no model: the rules, and the dataflow that they read."""
