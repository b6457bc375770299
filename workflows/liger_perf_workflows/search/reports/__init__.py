"""Every message of the optimize workflow, as Markdown. Text from records goes through `markdown.text`."""
