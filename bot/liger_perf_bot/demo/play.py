"""Plays the maintainer's part in one thread."""

import os
import select
import shutil
import sys

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.prompt import Confirm

from liger_perf_bot.demo import screen
from liger_perf_bot.stand_in import Comment, JobView, State, Thread
from liger_perf_workflows.liger.releases import cache_folder
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.text.terminal import readable

_PIPE_PATIENCE_SECONDS = 2


def play(console: Console, thread: Thread, comment: str, yes: bool) -> bool:
    """False if the job failed."""
    view = _View(console, thread.comment(comment))
    if thread.job_if_any() is None:
        view.show_new_comments()
        view.show_check_runs()
        return True
    while checkpoint := view.follow():
        approved = yes or _ask(console)
        console.print(f"maintainer reacts with {'👍' if approved else '👎'}", style="green")
        checkpoint.react("+1" if approved else "-1")
    view.show_ending()
    return thread.job.state in (State.DONE, State.REJECTED)


class _View:
    def __init__(self, console: Console, thread: Thread) -> None:
        self._console = console
        self._thread = thread
        self._shown = 0
        self._doing = ""

    def follow(self) -> Comment | None:
        columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
        with Progress(*columns, console=self._console, transient=True, disable=not self._console.is_terminal) as bar:
            task = bar.add_task("", total=None)

            def watch(job: JobView) -> None:
                self.show_new_comments()
                step = job.progress
                doing = f"{job.stage}: {readable(step.doing) if step else job.state.replace('_', ' ')}"
                # A full bar would stop the clock, and a stage isn't over until it is reported.
                total = max(step.total, step.done + 1) if step else 1
                bar.update(task, description=doing, completed=step.done if step else 0, total=total)
                if step and bar.disable and doing != self._doing:
                    self._console.print(doing, markup=False, highlight=False)
                self._doing = doing

            checkpoint = self._thread.wait_for_checkpoint_or_end(watch)
        self.show_new_comments()
        return checkpoint

    def show_new_comments(self) -> None:
        for comment in self._thread.comments[self._shown :]:
            screen.show_comment(self._console, comment)
            self._shown += 1

    def show_check_runs(self) -> None:
        for run in self._thread.check_runs:
            screen.show_check_run(self._console, run)

    def show_ending(self) -> None:
        kept = cache_folder() / "demos" / self._thread.job.key
        shutil.copytree(self._thread.workspace, kept)
        (kept / "runner.log").write_text(self._thread.runner_log)
        self.show_check_runs()
        for pull in self._thread.pull_requests:
            screen.show_pull_request(self._console, pull)
        self._console.print(f"The workspace and the runner's log are in {kept}", markup=False, soft_wrap=True)
        for pull in self._thread.pull_requests:
            screen.show_diff(self._console, pull)


def _ask(console: Console) -> bool:
    try:
        if sys.stdin is not None and sys.stdin.isatty():
            return Confirm.ask("React with 👍?", console=console, default=True)
        return _piped_line().strip().lower() in (b"", b"y", b"yes")
    except (EOFError, OSError):
        raise Refusal("This checkpoint needs a 👍 and there is no terminal to ask. Run again with `--yes`.") from None


def _piped_line() -> bytes:
    """Unbuffered, and never blocking: a pipe may stay open with nobody at its other end."""
    line = b""
    while not line.endswith(b"\n") and len(line) < 100:
        if not select.select([0], [], [], _PIPE_PATIENCE_SECONDS)[0] or not (byte := os.read(0, 1)):
            break
        line += byte
    if not line:
        raise EOFError
    return line
