"""Is a change right, is it faster, and on which cases."""
