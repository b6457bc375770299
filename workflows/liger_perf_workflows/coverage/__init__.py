"""Proof that an edit ran: a verdict on code that never ran would be worth nothing."""
