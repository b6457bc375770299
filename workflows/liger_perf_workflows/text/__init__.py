"""Markdown: how outside text gets into it, and how a terminal shows it."""
