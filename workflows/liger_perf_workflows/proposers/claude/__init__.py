"""Claude's edits: the request, the reply and the repair round."""
