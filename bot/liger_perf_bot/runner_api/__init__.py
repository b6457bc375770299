"""What runners call."""
