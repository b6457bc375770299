"""Replies over HTTP, to GitHub and to runners. Plain text."""


def bad_signature() -> str:
    return "The signature doesn't match the webhook secret."


def not_a_delivery() -> str:
    return "A delivery needs X-GitHub-Delivery, X-GitHub-Event and a JSON object as its body."


def delivery_stored() -> str:
    return "Stored."


def delivery_known() -> str:
    return "Already stored."


def delivery_ignored() -> str:
    return "Ignored: it calls for nothing from this bot."


def database_away() -> str:
    return "The database doesn't answer."


def worker_stopped(names: list[str]) -> str:
    return f"These workers have stopped: {', '.join(names)}."


def body_too_large(limit: int) -> str:
    return f"The body is larger than {limit:,} bytes."


def unreadable_body(kind: str, cause: str) -> str:
    return f"The body isn't a {kind}: {cause}."


def other_protocol(version: int) -> str:
    return f"This bot speaks protocol {version} to runners. Install the same liger-perf on both."


def unknown_token() -> str:
    return "The token belongs to no attempt."


def oidc_refused(cause: str) -> str:
    return f"The OIDC token is refused: {cause}."


def issuer_away() -> str:
    return "The OIDC issuer's keys can't be fetched."


def run_not_known_yet() -> str:
    return "The bot doesn't know yet which run it dispatched."


def attempt_over() -> str:
    return "This attempt is over: it ended, was cancelled or was replaced."


def attempt_taken() -> str:
    return "Another runner has claimed this attempt."


def not_the_jobs_commit() -> str:
    return "That commit isn't one of this job's."


def disk_full() -> str:
    return "The data folder's disk is nearly full."
