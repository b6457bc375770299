"""Hugging Face models, built from a config with random weights. transformers is imported late, since it is slow."""
