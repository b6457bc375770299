"""`setup`: registers the App by GitHub's manifest flow, through a page on this machine."""

import fcntl
import html
import json
import os
import queue
import re
import secrets
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TextIO
from urllib.parse import quote

from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse, PlainTextResponse, RedirectResponse

from liger_perf_bot.app import WEBHOOK
from liger_perf_bot.config.settings import PREFIX, REPOSITORY_PATTERN, api_url, repository_name, web_url
from liger_perf_bot.github.app import client
from liger_perf_bot.github.errors import GITHUB_ERRORS, describe
from liger_perf_bot.inbox.events import SUBSCRIPTIONS
from liger_perf_bot.service.loopback import LOOPBACK, serving, url_of
from liger_perf_workflows.record import Refusal

_WRITES = ("actions", "checks", "contents", "issues", "pull_requests")
PERMISSIONS = {**dict.fromkeys(_WRITES, "write"), "merge_queues": "read", "metadata": "read"}
# GitHub's code is good for an hour.
_PATIENCE_SECONDS = 3600
_LONGEST_NAME = 34


@dataclass(frozen=True)
class Wish:
    url: str
    repositories: list[str]
    organization: str | None
    github_url: str

    @classmethod
    def checked(cls, url: str, repositories: Sequence[str], organization: str | None, github_url: str) -> Self:
        for option, address in (("--url", url), ("--github-url", github_url)):
            if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./-]*)?", address):
                raise Refusal(f"{option} must be an address that starts with https://, not {address!r}.")
        names = [repository_name(word.strip()) for each in repositories for word in each.split(",")]
        if wrong := [name for name in names if not re.fullmatch(REPOSITORY_PATTERN, name)]:
            raise Refusal(f"--repository must be OWNER/NAME, not {wrong[0]!r}.")
        owners = {name.partition("/")[0].lower() for name in names} | (
            {organization.lower()} if organization else set()
        )
        if len(owners) > 1:
            raise Refusal(
                f"A private App serves only its owner's repositories, not those of {' and '.join(sorted(owners))}."
            )
        return cls(url.rstrip("/").removesuffix(WEBHOOK), names, organization, api_url(github_url))

    def manifest(self, redirect_url: str) -> dict[str, object]:
        return {
            # Names are unique across GitHub, whose page lets its user change this one.
            "name": f"liger-perf-{self.repositories[0].partition('/')[0]}"[:_LONGEST_NAME],
            "description": "Optimizes and guards Liger-Kernel's Triton kernels.",
            "url": self.url,
            "hook_attributes": {"url": self.url + WEBHOOK, "active": True},
            "redirect_url": redirect_url,
            "public": False,
            "default_permissions": PERMISSIONS,
            "default_events": list(SUBSCRIPTIONS),
        }


def register(wish: Wish, file: Path, port: int, say: Callable[[str], None]) -> None:
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise Refusal(f"Port {port} can't be used ({error.strerror}). Choose another with --port.") from None
    # Opened first, since GitHub shows the key only once.
    with listener, _new_private(file) as settings:
        state, results = secrets.token_urlsafe(24), queue.Queue[str | Refusal]()
        try:
            with serving(_pages(wish, url_of(listener), state, settings, results.put), listener):
                say(f"Open {url_of(listener)}/{state} in a browser that is signed in to GitHub.")
                port = listener.getsockname()[1]
                say(f"From another machine, first run: ssh -L {port}:{LOOPBACK}:{port} THIS-HOST")
                result = results.get(timeout=_PATIENCE_SECONDS)
        except queue.Empty:
            result = Refusal("Nobody finished the registration within an hour.")
        finally:
            if not settings.tell():
                file.unlink()
    if isinstance(result, Refusal):
        raise result
    say(f"The App is registered. Its settings, with its key, are in {file}.")
    say(f"Next, install it on {', '.join(wish.repositories)} at {result}, and run `liger-perf-bot doctor`.")


def _new_private(file: Path) -> TextIO:
    """An empty file is what an interrupted `setup` leaves. The lock tells it from that of one still waiting."""
    if file.is_symlink() or (file.exists() and (not file.is_file() or file.stat().st_size)):
        raise Refusal(f"{file} exists, and may hold an App's only key. Move it, or choose another with --settings.")
    descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise Refusal(f"Another `setup` is waiting to write {file}. Finish or stop that one.") from None
    os.fchmod(descriptor, 0o600)
    return os.fdopen(descriptor, "a")


def _pages(wish: Wish, here: str, state: str, settings: TextIO, finish: Callable[[str | Refusal], None]) -> FastAPI:
    app, expected = FastAPI(openapi_url=None), state
    owner = f"/organizations/{quote(wish.organization, safe='')}" if wish.organization else ""

    @app.get(f"/{state}")
    def form() -> Response:
        action = html.escape(f"{web_url(wish.github_url)}{owner}/settings/apps/new?state={state}")
        manifest = html.escape(json.dumps(wish.manifest(f"{here}/registered")))
        return HTMLResponse(
            f'<!doctype html><title>liger-perf</title><form method="post" action="{action}">'
            f'<input type="hidden" name="manifest" value="{manifest}">'
            f"<button>Register the App for {html.escape(', '.join(wish.repositories))}</button></form>"
        )

    @app.get("/registered")
    def registered(code: str = "", state: str = "") -> Response:
        if not secrets.compare_digest(state.encode(), expected.encode()) or not code or settings.tell():
            return PlainTextResponse("This isn't the registration that `setup` is waiting for.", 400)
        try:
            path = f"/app-manifests/{quote(code, safe='')}/conversions"
            _, made = client(wish.github_url).requester.requestJsonAndCheck("POST", path)
        except GITHUB_ERRORS as error:
            return PlainTextResponse(f"GitHub didn't give the App's key: {describe(error)}. Reload to try again.", 502)
        values = {
            "APP_ID": made["id"],
            "PRIVATE_KEY": made["pem"],
            "WEBHOOK_SECRET": made["webhook_secret"] or "",
            "GITHUB_URL": wish.github_url,
            "PUBLIC_URL": wish.url,
            "REPOSITORIES": ",".join(wish.repositories),
        }
        settings.writelines(f"{PREFIX}{name}={json.dumps(value)}\n" for name, value in values.items())
        settings.flush()
        finish(installing := f"{made['html_url']}/installations/new")
        return RedirectResponse(installing, 303)

    return app
