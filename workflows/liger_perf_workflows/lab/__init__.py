"""The protocol that reaches a GPU: experiments, and their readings."""
