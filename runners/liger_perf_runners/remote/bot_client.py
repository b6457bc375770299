"""A runner's side of the bot's HTTP API: the claim, and calls that outlast a restart of the bot."""

import os
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import requests

from liger_perf_workflows import wire
from liger_perf_workflows.record import Record, Refusal

# GitHub sets these in a job that has `id-token: write`.
_OIDC_URL, _OIDC_TOKEN = "ACTIONS_ID_TOKEN_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_TOKEN"
_CLAIM_PATIENCE_SECONDS = 120
_LEASES_OF_PATIENCE = 5


class Stopped(BaseException):
    """Not an Exception, so that a stage can't mistake it for a variant's failure."""


@dataclass
class BotClient:
    url: str
    _launch: str | None
    _proof: Callable[[], str]
    # It never leaves this process, except to the bot.
    token: str = field(default_factory=lambda: secrets.token_urlsafe(32), repr=False)
    _patience_seconds: float = _CLAIM_PATIENCE_SECONDS

    def claim(self) -> wire.Assignment:
        claim = wire.Claim(token=self.token, launch=self._launch)
        assignment = wire.Assignment.model_validate_json(self._call("POST", wire.CLAIM, claim, self._proof))
        # While the bot is away nobody replaces this runner, so its work is worth a wait.
        self._patience_seconds = _LEASES_OF_PATIENCE * assignment.lease_seconds
        return assignment

    def call(self, method: str, route: str, body: Record | bytes | None = None) -> bytes:
        return self._call(method, route, body, lambda: self.token)

    def _call(self, method: str, route: str, body: Record | bytes | None, credential: Callable[[], str]) -> bytes:
        """Every call may be resent."""
        data = body.model_dump_json().encode() if isinstance(body, Record) else body
        give_up, pause = time.monotonic() + self._patience_seconds, 0.1
        while True:
            try:
                headers = {"Authorization": f"Bearer {credential()}"}
                reply = requests.request(method, self.url + route, data=data, headers=headers, timeout=(10, 300))
            except requests.RequestException as error:
                trouble = type(error).__name__
            else:
                if reply.ok:
                    return reply.content
                if reply.status_code == 404 and route == wire.CLAIM:
                    setting = "the Actions variable LIGER_PERF_URL" if self._launch else "LIGER_PERF_BOT_PUBLIC_URL"
                    raise Stopped(f"There is no liger-perf bot at {self.url}. Check {setting}, and the proxy's routes.")
                if reply.status_code in (401, 404, wire.FENCED):
                    raise Stopped(reply.text[:500])
                if reply.status_code < 500 and reply.status_code not in (408, 429):
                    raise Refusal(reply.text)
                trouble = f"HTTP {reply.status_code}"
            if time.monotonic() > give_up:
                raise Stopped(f"The bot doesn't answer ({trouble}).")
            time.sleep(pause)
            pause = min(pause * 2, 1)


def from_environment() -> BotClient:
    """Takes the variables away, so that no child process inherits them."""
    names = (wire.URL_VARIABLE, wire.TICKET_VARIABLE, wire.LAUNCH_VARIABLE, _OIDC_URL, _OIDC_TOKEN)
    url, ticket, launch, oidc_url, oidc_token = (os.environ.pop(name, "").strip() for name in names)
    url = url.rstrip("/")
    if launch and not url:
        raise Refusal("The repository's Actions variable LIGER_PERF_URL must be the bot's address.")
    if not url.startswith(("http://", "https://")) or not (ticket or launch):
        raise Refusal(f"A launcher starts `run-job`, with {wire.URL_VARIABLE} and {wire.TICKET_VARIABLE} set.")
    if ticket:
        return BotClient(url, None, lambda: ticket)
    if not (oidc_url and oidc_token):
        raise Refusal("The workflow's job needs the permission `id-token: write`, to prove itself to the bot.")
    return BotClient(url, launch[:64], lambda: _oidc_token(oidc_url, oidc_token, audience=url))


def _oidc_token(url: str, request_token: str, audience: str) -> str:
    reply = requests.get(url, {"audience": audience}, headers={"Authorization": f"Bearer {request_token}"}, timeout=30)
    reply.raise_for_status()
    return str(reply.json()["value"])
