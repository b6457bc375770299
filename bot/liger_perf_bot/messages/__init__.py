"""Everything that the bot says in its own words."""
