"""The last stage's report, plot and pull request."""
