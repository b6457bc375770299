"""The GitHub App: webhooks, commands, job store, launchers and messages."""
