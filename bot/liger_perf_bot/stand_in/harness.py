"""Starts the stand-in, the real bot and its launcher on free loopback ports."""

import socket
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from sqlalchemy import select, union_all

from liger_perf_bot.app import WEBHOOK, create_app
from liger_perf_bot.config.settings import Settings
from liger_perf_bot.context import Bot
from liger_perf_bot.launchers import Launcher
from liger_perf_bot.launchers.choice import launcher_for
from liger_perf_bot.launchers.local import RUN_JOB, LocalLauncher
from liger_perf_bot.service.loopback import LOOPBACK, serving, url_of
from liger_perf_bot.stand_in.routes.api import create_api
from liger_perf_bot.stand_in.thread import Thread
from liger_perf_bot.stand_in.world.git import Files, GitRepository
from liger_perf_bot.stand_in.world.github import StandIn
from liger_perf_bot.stand_in.world.state import APP_ID, MAINTAINER, READER, REPOSITORY, User
from liger_perf_bot.store.tables import Delivery, Job, Kind, Schedule, Write
from liger_perf_workflows.request import Device
from liger_perf_workflows.workflow import Catalog

# The stand-in has no rate limits to respect.
UNPACED = {"write_seconds": 0, "writes_per_hour": 0, "polls_per_minute": 6000}
_QUICK = {**UNPACED, "tick_seconds": 0.1, "poll_seconds": 0.2, "status_seconds": 2, "backoff_seconds": 0.1}


@dataclass
class Calendar:
    """The time that the bots read cron lines by. It stands still until it is moved."""

    now: datetime = datetime(2025, 1, 1, 12, tzinfo=UTC)

    def advance(self, **span: float) -> None:
        self.now += timedelta(**span)


class Harness:
    def __init__(self, github: StandIn, make_bot: Callable[[int], Bot], timeout: float, calendar: Calendar) -> None:
        self.github = github
        self.calendar = calendar
        self.timeout = timeout
        self._make_bot = make_bot
        self._running = ExitStack()
        self.bot = self._running.enter_context(self.replica())
        github.webhook_url = f"http://{LOOPBACK}:{self.bot.settings.port}{WEBHOOK}"

    def thread(self, number: int | None = None) -> Thread:
        """That issue, or a new one."""
        return Thread(self.github, self.bot, number or next(self.github.numbers), self.timeout)

    def pull_request(self, files: Files, in_fork: bool = False, by: User | None = None, draft: bool = False) -> Thread:
        """The thread of someone's new pull request, which changes these files."""
        pull = self.github.contribute(files, by or (READER if in_fork else MAINTAINER), in_fork, draft)
        thread = self.thread(pull.number)
        thread.settle()
        return thread

    def push(self, files: Files, branch: str | None = None, message: str = "Change upstream") -> str:
        """Commits these files, as someone upstream would."""
        return self.github.push(files, branch or self.github.git.default_branch, message, MAINTAINER)

    def wait_for_checks(self, meanwhile: Callable[[], object] = lambda: None) -> list[Thread]:
        """Until no check is due, none runs, and all is said. Returns a view of each schedule's latest job."""
        pending = union_all(
            select(Schedule.id).where(Schedule.due_at > 0, Schedule.next_at <= self.bot.calendar()),
            select(Delivery.id).where(Delivery.due_at > 0),
            select(Job.id).where(Job.due_at > 0, Job.issue < 0),
            select(Write.id).where(Write.due_at > 0, Write.kind != Kind.TIDY),
        )

        def is_at_rest() -> bool:
            meanwhile()
            with self.bot.store.session() as session:
                return session.execute(pending).first() is None

        self.thread(-1).wait_until(is_at_rest)
        with self.bot.store.session() as session:
            return [self.thread(each.issue) for each in session.scalars(select(Schedule).order_by(Schedule.id))]

    def read(self, path: str, branch: str = "HEAD") -> bytes:
        content = self.github.git.read(path, branch)
        if content is None:
            raise FileNotFoundError(f"{branch}:{path}")
        return content

    @contextmanager
    def replica(self, port: int = 0) -> Iterator[Bot]:
        """Another bot on the same database."""
        with socket.create_server((LOOPBACK, port)) as listener:
            bot = self._make_bot(listener.getsockname()[1])
            with serving(create_app(bot), listener):
                yield bot

    @contextmanager
    def bot_down(self) -> Iterator[None]:
        self.close()
        yield
        self.bot = self._running.enter_context(self.replica(self.bot.settings.port))

    def close(self) -> None:
        self._running.close()


@contextmanager
def github_on_loopback(source: Path) -> Iterator[StandIn]:
    """The stand-in alone. Its folder is `git.folder.parent`."""
    with (
        tempfile.TemporaryDirectory(prefix="liger-perf-stand-in-") as folder,
        socket.create_server((LOOPBACK, 0)) as listener,
    ):
        github = StandIn(GitRepository(Path(folder) / "origin.git", source), url_of(listener), webhook_url="")
        try:
            with serving(create_api(github), listener):
                yield github
        finally:
            github.actions.close()


def settings_for(github: StandIn) -> dict[str, Any]:
    return {
        "app_id": APP_ID,
        "private_key": github.app_pem,
        "webhook_secret": github.webhook_secret,
        "github_url": github.url,
        "repositories": REPOSITORY,
        "host": LOOPBACK,
        "data_folder": github.git.folder.with_name("bot"),
    }


@contextmanager
def harness(
    source: Path,
    device: Device = Device.CPU,
    environment: Mapping[str, str] | None = None,
    *,
    workflows: Catalog | None = None,
    runner_command: Sequence[str] = RUN_JOB,
    own_launcher: Launcher | None = None,
    timeout: float = 900,
    prepare: Callable[[StandIn], None] = lambda _: None,
    **settings: Any,
) -> Iterator[Harness]:
    """`environment` is added to the runners'. `timeout` bounds each wait. Other keywords are the bot's settings."""
    if workflows is None:
        from liger_perf_workflows.catalog import WORKFLOWS

        workflows = WORKFLOWS

    def make_bot(port: int) -> Bot:
        place = {"port": port, "public_url": f"http://{LOOPBACK}:{port}", "device": device}
        chosen = _OnlyAsGiven(**{**_QUICK, **settings_for(github), **place, **settings})
        local = chosen.launcher == "local"
        launcher = own_launcher or (
            LocalLauncher(chosen, runner_command, environment) if local else launcher_for(chosen)
        )
        return Bot(chosen, workflows, launcher, lambda: calendar.now.timestamp())

    calendar = Calendar()
    with github_on_loopback(source) as github:
        prepare(github)
        running = Harness(github, make_bot, timeout, calendar)
        github.actions.variables["LIGER_PERF_URL"] = running.bot.settings.runner_url
        github.actions.runner_environment |= environment or {}
        try:
            yield running
        finally:
            running.close()


class _OnlyAsGiven(Settings):
    """An operator's variables must not lead a demo to the real database or launcher."""

    @classmethod
    def settings_customise_sources(cls, settings_cls: Any, init_settings: Any, *_: Any, **__: Any) -> tuple[Any, ...]:
        return (init_settings,)
