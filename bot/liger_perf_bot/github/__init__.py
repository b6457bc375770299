"""Every call that the bot makes to GitHub."""
