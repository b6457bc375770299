"""What a launcher starts: claims one attempt from the bot, runs its stage and reports back."""

import os
import signal
import sys
import tarfile
import tempfile
import threading
import time
import traceback
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import requests

from liger_perf_workflows import archive, wire
from liger_perf_workflows.record import Record, Refusal
from liger_perf_workflows.releases import cache_folder
from liger_perf_workflows.workspace import Workspace

_LARGEST_SOURCE = 2 * 2**30


class _Stopped(BaseException):
    """Not an Exception, so that a stage can't mistake it for a variant's failure."""


class _Bot:
    def __init__(self, url: str, token: str) -> None:
        self._url = url.rstrip("/")
        self._headers = {"Authorization": f"Bearer {token}"}
        self.patience_seconds = 30.0

    def call(self, method: str, route: str, body: Record | bytes | None = None) -> bytes:
        """Every call may be resent, so a restart of the bot costs only a wait."""
        data = body.model_dump_json().encode() if isinstance(body, Record) else body
        give_up = time.monotonic() + self.patience_seconds
        while True:
            try:
                reply = requests.request(method, self._url + route, data=data, headers=self._headers, timeout=(10, 300))
            except requests.RequestException as error:
                trouble = type(error).__name__
            else:
                if reply.ok:
                    return reply.content
                if reply.status_code in (401, 404, wire.FENCED):
                    raise _Stopped(reply.text[:500])
                if reply.status_code < 500:
                    raise Refusal(reply.text)
                trouble = f"HTTP {reply.status_code}"
            if time.monotonic() > give_up:
                raise _Stopped(f"The bot doesn't answer ({trouble}).")
            time.sleep(1)


class _Reporter:
    """The stage's observer. It beats from a thread, since one step can outlast the lease."""

    def __init__(self, bot: _Bot, workspace: Workspace, lease_seconds: float) -> None:
        self._bot = bot
        self._workspace = workspace
        self._interval = min(lease_seconds / 4, 5)
        self._heartbeat = wire.Heartbeat()
        self._news = threading.Event()
        self._over = threading.Event()
        threading.Thread(target=self._keep_beating, daemon=True).start()

    def step(self, doing: str, done: int, total: int) -> None:
        progress = wire.Progress(doing=doing[: wire.LONGEST_STEP], done=done, total=total)
        self._heartbeat = self._heartbeat.model_copy(update={"progress": progress})
        self._news.set()

    def saved(self) -> None:
        self._bot.call("PUT", wire.WORKSPACE, archive.pack(self._workspace.root))

    def runs_on(self, machine: Record) -> None:
        self._heartbeat = self._heartbeat.model_copy(update={"machine": machine.model_dump(mode="json")})
        self._bot.call("POST", wire.HEARTBEAT, self._heartbeat)

    def close(self) -> None:
        self._over.set()

    def _keep_beating(self) -> None:
        while not self._over.wait(0.2):
            self._news.clear()
            try:
                self._bot.call("POST", wire.HEARTBEAT, self._heartbeat)
            except (_Stopped, Refusal) as cause:
                if not self._over.is_set():
                    print(cause, file=sys.stderr)
                    # Only a signal reaches a main thread that is waiting for a child.
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
                return
            self._news.wait(self._interval)


def run_job(run_stage: Callable[..., None] | None = None) -> int:
    """0: the stage finished. 1: it failed, and the bot knows why. 2: there is no job. 3: it was stopped."""
    # Kernel code runs in this process's children, which must not inherit the token.
    url, token = os.environ.pop(wire.URL_VARIABLE, ""), os.environ.pop(wire.TOKEN_VARIABLE, "")
    if not url.startswith(("http://", "https://")) or not token:
        print(f"A launcher starts `run-job`, with {wire.URL_VARIABLE} and {wire.TOKEN_VARIABLE} set.", file=sys.stderr)
        return 2
    signal.signal(signal.SIGTERM, _stop)
    bot = _Bot(url, token)
    try:
        claimed = bot.call("POST", wire.CLAIM, wire.Claim(runner=uuid.uuid4().hex))
        assignment = wire.Assignment.model_validate_json(claimed)
        bot.patience_seconds = assignment.lease_seconds
        with tempfile.TemporaryDirectory(prefix="liger-perf-job-") as scratch:
            workspace = Workspace(Path(scratch) / "optimization" / assignment.request.kernel)
            result = _attempt(bot, assignment, workspace, run_stage)
        # The launcher stops a runner as soon as it has reported, and nothing is left to interrupt.
        signal.signal(signal.SIGTERM, lambda *_: None)
        bot.call("POST", wire.RESULT, result)
    except (_Stopped, Refusal) as cause:
        print(cause, file=sys.stderr)
        return 3
    return 0 if result.ending is wire.Ending.FINISHED else 1


def _stop(*_: object) -> NoReturn:
    # A second signal must not cut the stage's clean-up short.
    signal.signal(signal.SIGTERM, lambda *_: None)
    raise _Stopped("The runner was told to stop.")


def _attempt(
    bot: _Bot, assignment: wire.Assignment, workspace: Workspace, run_stage: Callable[..., None] | None
) -> wire.Result:
    reporter = _Reporter(bot, workspace, assignment.lease_seconds)
    try:
        reporter.step("Fetching the source", 0, 0)
        source = _source(bot, assignment.commit)
        archive.unpack(bot.call("GET", wire.WORKSPACE), workspace.root)
        reporter.step("Preparing the runner", 0, 0)
        try:
            (run_stage or _real_stages())(
                assignment.workflow,
                assignment.stage,
                assignment.request,
                source=source,
                commit=assignment.commit,
                workspace=workspace,
                device=assignment.device,
                observer=reporter,
                approval=assignment.approval,
                on_machine=reporter.runs_on,
            )
        except Exception:
            reporter.saved()
            raise
        reporter.saved()
    except Refusal as refusal:
        return wire.Result(ending=wire.Ending.REFUSED, cause=str(refusal)[: wire.LONGEST_CAUSE])
    except Exception as error:
        traceback.print_exc()
        return wire.Result(ending=wire.Ending.CRASHED, cause=f"{type(error).__name__}: {error}"[: wire.LONGEST_CAUSE])
    finally:
        reporter.close()
    return wire.Result(ending=wire.Ending.FINISHED)


def _real_stages() -> Callable[..., None]:
    # Imported under the heartbeat: it is slow, and a broken install should be reported to the thread.
    from liger_perf_runners.stages import run_stage

    return run_stage


def _source(bot: _Bot, commit: str) -> Path:
    folder = cache_folder() / "sources" / commit
    if folder.is_dir():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        tarball, tree = Path(scratch) / "source.tar.gz", Path(scratch) / "tree"
        tarball.write_bytes(bot.call("GET", wire.SOURCE))
        try:
            with tarfile.open(tarball) as packed:
                if sum(member.size for member in packed) > _LARGEST_SOURCE:
                    raise Refusal(f"The repository is larger than {_LARGEST_SOURCE // 2**30} GB.")
                packed.extractall(tree, filter="data")
        except tarfile.TarError as error:
            raise Refusal(f"The repository's archive can't be unpacked: {error}") from error
        # GitHub wraps the tree in one folder.
        (top,) = tree.iterdir()
        try:
            top.rename(folder)
        except OSError:
            if not folder.is_dir():  # Otherwise another runner got there first.
                raise
    return folder
