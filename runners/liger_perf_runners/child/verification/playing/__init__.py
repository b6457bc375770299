"""Running one case on one version."""
