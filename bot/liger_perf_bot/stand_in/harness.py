"""Starts the stand-in, the real bot and its `local` launcher on free loopback ports."""

import socket
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import uvicorn
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from fastapi import FastAPI

from liger_perf_bot.app import WEBHOOK, create_app
from liger_perf_bot.bot import Bot
from liger_perf_bot.launchers.local import RUN_JOB, LocalLauncher
from liger_perf_bot.settings import Settings
from liger_perf_bot.stand_in.api import create_api
from liger_perf_bot.stand_in.git import DEFAULT_BRANCH, GitRepository
from liger_perf_bot.stand_in.state import APP_ID, StandIn
from liger_perf_bot.stand_in.thread import Thread
from liger_perf_workflows.request import Device
from liger_perf_workflows.workflow import Workflow

_LOOPBACK = "127.0.0.1"
# The stand-in has no rate limits to respect.
_QUICK = {"tick_seconds": 0.1, "poll_seconds": 0.2, "status_seconds": 2, "write_seconds": 0, "backoff_seconds": 0.1}


@dataclass(frozen=True)
class Harness:
    github: StandIn
    bot: Bot
    timeout: float

    def thread(self) -> Thread:
        """A new issue."""
        return Thread(self.github, self.bot, next(self.github.numbers), self.timeout)

    def push(self, files: Mapping[str, str]) -> str:
        """Commits these files to the default branch, as someone upstream would."""
        return self.github.git.push(files)

    def read(self, path: str, branch: str = DEFAULT_BRANCH) -> bytes:
        content = self.github.git.read(path, branch)
        if content is None:
            raise FileNotFoundError(f"{branch}:{path}")
        return content


@contextmanager
def harness(
    source: Path,
    device: Device = Device.CPU,
    environment: Mapping[str, str] | None = None,
    *,
    workflows: Mapping[str, Workflow] | None = None,
    runner_command: Sequence[str] = RUN_JOB,
    timeout: float = 900,
    **settings: Any,
) -> Iterator[Harness]:
    """`environment` is added to the runners'. `timeout` bounds each wait. Other keywords are the bot's settings."""
    if workflows is None:
        from liger_perf_workflows.catalog import WORKFLOWS

        workflows = WORKFLOWS
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="liger-perf-stand-in-")))
        github_socket, bot_socket = (stack.enter_context(socket.create_server((_LOOPBACK, 0))) for _ in range(2))
        github = StandIn(GitRepository(folder / "origin.git", source), _url(github_socket), _url(bot_socket) + WEBHOOK)
        key_file = folder / "app.pem"
        key_file.write_bytes(github.app_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        wiring: dict[str, Any] = {
            "app_id": APP_ID,
            "private_key_file": key_file,
            "webhook_secret": github.webhook_secret,
            "github_url": github.url,
            "host": _LOOPBACK,
            "port": bot_socket.getsockname()[1],
            "data_folder": folder / "bot",
            "device": device,
        }
        chosen = Settings(**{**_QUICK, **wiring, **settings})
        bot = Bot(chosen, workflows, LocalLauncher(chosen, runner_command, environment))
        stack.enter_context(_serving(create_api(github), github_socket))
        stack.enter_context(_serving(create_app(bot), bot_socket))
        yield Harness(github, bot, timeout)


def _url(listener: socket.socket) -> str:
    return f"http://{_LOOPBACK}:{listener.getsockname()[1]}"


@contextmanager
def _serving(app: FastAPI, listener: socket.socket) -> Iterator[None]:
    # Otherwise each reply on a kept-alive connection waits 40 ms for a delayed acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=5))
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    try:
        while not server.started:
            if not thread.is_alive():
                raise RuntimeError("A server on loopback didn't start")
            time.sleep(0.01)
        yield
    finally:
        server.should_exit = True
        thread.join()
