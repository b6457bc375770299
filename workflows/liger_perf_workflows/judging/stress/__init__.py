"""The cases on which a variant has to be right. They are never timed."""
