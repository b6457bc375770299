"""What a job does: stages, proposers, statistics, guardrails, reports and records."""
