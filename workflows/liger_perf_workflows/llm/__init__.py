"""Calls to Claude. Only `client` imports the SDK, and only when it is called."""
