"""Logs, metrics and HTTP helpers."""
