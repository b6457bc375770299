"""What a launcher starts: claims one attempt from the bot, runs its stage and reports back."""

import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NoReturn

from liger_perf_runners.remote import bot_client
from liger_perf_runners.remote.bot_client import BotClient, Stopped
from liger_perf_runners.remote.source import fetch_source
from liger_perf_workflows import archive, wire
from liger_perf_workflows.llm.access import through_relay
from liger_perf_workflows.record import Record, Refusal
from liger_perf_workflows.request import Request
from liger_perf_workflows.workspace import Workspace


class _Reporter:
    """The stage's observer. It beats from a thread, since one step can outlast the lease."""

    def __init__(self, bot: BotClient, workspace: Workspace, lease_seconds: float) -> None:
        self._bot = bot
        self._workspace = workspace
        self._interval = min(lease_seconds / 4, 5)
        self._heartbeat = wire.Heartbeat()
        self._news = threading.Event()
        self._over = threading.Event()
        threading.Thread(target=self._keep_beating, daemon=True).start()

    def step(self, doing: str, done: int, total: int) -> None:
        progress = wire.Progress(doing=_within(doing, wire.LONGEST_STEP), done=done, total=total)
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
            except (Stopped, Refusal) as cause:
                if not self._over.is_set():
                    print(cause, file=sys.stderr)
                    # Only a signal reaches a main thread that is waiting for a child.
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
                return
            self._news.wait(self._interval)


def run_job(run_stage: Callable[..., None] | None = None) -> int:
    """0: the stage finished. 1: it failed, and the bot knows why. 2: there is no job. 3: it was stopped."""
    try:
        bot = bot_client.from_environment()
    except Refusal as cause:
        print(cause, file=sys.stderr)
        return 2
    _on_signals(_stop)
    try:
        assignment = bot.claim()
        with tempfile.TemporaryDirectory(prefix="liger-perf-job-") as scratch:
            workspace = Workspace(Path(scratch) / "optimization" / Request.model_validate(assignment.request).subject)
            result = _attempt(bot, assignment, workspace, run_stage)
        # The launcher stops a runner as soon as it has reported, and nothing is left to interrupt.
        _on_signals(lambda *_: None)
        bot.call("POST", wire.RESULT, result)
    except (Stopped, Refusal) as cause:
        print(cause, file=sys.stderr)
        return 3
    return 0 if result.ending is wire.Ending.FINISHED else 1


def _on_signals(handler: Callable[..., None]) -> None:
    # A cancelled workflow run sends SIGINT first.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, handler)


def _stop(*_: object) -> NoReturn:
    # A second signal must not cut the stage's clean-up short.
    _on_signals(lambda *_: None)
    raise Stopped("The runner was told to stop.")


def _attempt(
    bot: BotClient, assignment: wire.Assignment, workspace: Workspace, run_stage: Callable[..., None] | None
) -> wire.Result:
    reporter = _Reporter(bot, workspace, assignment.lease_seconds)
    try:
        reporter.step("Fetching the source", 0, 0)
        source = fetch_source(bot, assignment.commit)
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
                model=through_relay(assignment.model, bot.url, bot.token),
                trusted=assignment.trusted,
                fetch=partial(fetch_source, bot),
            )
        except Exception:
            reporter.saved()
            raise
        reporter.saved()
    except Refusal as refusal:
        return wire.Result(ending=wire.Ending.REFUSED, cause=_within(str(refusal), wire.LONGEST_CAUSE))
    except Exception as error:
        traceback.print_exc()
        return wire.Result(
            ending=wire.Ending.CRASHED, cause=_within(f"{type(error).__name__}: {error}", wire.LONGEST_CAUSE)
        )
    finally:
        reporter.close()
    return wire.Result(ending=wire.Ending.FINISHED)


def _within(text: str, longest: int) -> str:
    # A file name that isn't UTF-8 leaves surrogates, which JSON can't carry.
    return text[:longest].encode(errors="replace").decode()


def _real_stages() -> Callable[..., None]:
    # Imported under the heartbeat: it is slow, and a broken install should be reported to the thread.
    from liger_perf_runners.remote.stage import run_stage

    return run_stage
