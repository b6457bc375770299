"""The pages that the bot serves: the queue, jobs, histories and the ranking. docs/pages.md describes them."""
