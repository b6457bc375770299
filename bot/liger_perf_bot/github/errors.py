"""What a failed call to GitHub means."""

import json
import time

import requests
from github import GithubException, RateLimitExceededException

_UNSTATED_WAIT_SECONDS = 60
_TRIES_WHEN_FORBIDDEN = 5


class Later(Exception):
    """The call wasn't made or came too soon, and may work after a wait."""

    def __init__(self, reason: str, seconds: float | None = None) -> None:
        super().__init__(reason)
        self.seconds = seconds


class Moved(Later):
    """The repository has another name, and the write had no effect."""


GITHUB_ERRORS = (GithubException, requests.RequestException, Later)


def rate_limit_wait(error: Exception) -> float | None:
    """The seconds that GitHub asks for, if this is a rate limit."""
    if isinstance(error, Later):
        return error.seconds
    if not isinstance(error, GithubException) or error.status not in (403, 429):
        return None
    headers = error.headers or {}
    if str(headers.get("retry-after")).isdigit():
        return max(float(headers["retry-after"]), 1)
    if headers.get("x-ratelimit-remaining") == "0" and "x-ratelimit-reset" in headers:
        return max(float(headers["x-ratelimit-reset"]) - time.time(), 1)
    return _UNSTATED_WAIT_SECONDS if error.status == 429 or isinstance(error, RateLimitExceededException) else None


def is_lasting(error: Exception) -> bool:
    """Whether the same call would be refused again."""
    refused = isinstance(error, GithubException) and 400 <= error.status < 500 and error.status not in (401, 408, 409)
    return refused and rate_limit_wait(error) is None


def may_pass(error: Exception, tries: int) -> bool:
    """Whether a 403 is worth another try. A suspension or a lock may last for days, and another cause for moments."""
    if not isinstance(error, GithubException) or error.status != 403:
        return False
    return tries < _TRIES_WHEN_FORBIDDEN or any(word in describe(error) for word in ("suspended", "locked"))


def describe(error: Exception) -> str:
    if isinstance(error, Later):
        return str(error)
    # A connection error's text holds its URL, which may carry a token.
    if not isinstance(error, GithubException):
        return type(error).__name__
    data = error.data if isinstance(error.data, dict) else {}
    reasons = f" {json.dumps(data['errors'])}" if data.get("errors") else ""
    return f"HTTP {error.status}, {data.get('message', 'no message')}{reasons}"[:500]
