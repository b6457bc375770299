"""`run-job`: one stage, run for the bot."""
