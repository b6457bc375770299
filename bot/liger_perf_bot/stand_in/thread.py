"""An issue of the stand-in, as the people in it would use it."""

import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from sqlalchemy import select
from sqlalchemy.orm import Session

from liger_perf_bot.context import Bot
from liger_perf_bot.stand_in.world.git import Files
from liger_perf_bot.stand_in.world.github import StandIn
from liger_perf_bot.stand_in.world.state import (
    APP,
    MAINTAINER,
    CheckRun,
    Comment,
    Json,
    PullRequest,
    Review,
    User,
)
from liger_perf_bot.store import workspaces
from liger_perf_bot.store.tables import Delivery, Job, Kind, State, Write
from liger_perf_workflows.wire import Progress

T = TypeVar("T")

_LONGEST_PAUSE_SECONDS = 1


class Unexpected(Exception):
    """What was waited for didn't happen. The message holds the thread."""


@dataclass(frozen=True)
class JobView:
    key: str
    state: State
    commit: str
    stage: str
    progress: Progress | None
    # One for each attempt.
    machines: list[Json | None]
    status: Comment | None
    checkpoint: Comment | None


class Thread:
    def __init__(self, github: StandIn, bot: Bot, number: int, timeout: float) -> None:
        self._github = github
        self._bot = bot
        self._timeout = timeout
        self._checkpoints_met: set[int] = set()
        self.number = number

    def comment(self, body: str, by: User = MAINTAINER) -> Self:
        """Returns once the bot has answered, but doesn't wait for a job."""
        self._github.add_comment(self.number, by, body)
        self.wait_until(self._is_quiet)
        return self

    def review(self, body: str, state: str = "commented", inline: Sequence[str] = (), by: User = MAINTAINER) -> Review:
        """Of this pull request. Returns once the bot has answered."""
        # GitHub's times are whole seconds, and nobody reads a comment in less.
        time.sleep(1.01 - time.time() % 1)
        review = self._github.add_review(self._pull, by, body, state, inline)
        self.wait_until(self._is_quiet)
        return review

    @property
    def _pull(self) -> PullRequest:
        if pull := self._github.pull(self.number):
            return pull
        raise self._unexpected("The thread is no pull request")

    def push(self, files: Files, by: User | None = None) -> str:
        """To this pull request, by its author unless another is named. Returns once the bot has answered."""
        commit = self._github.push(files, self._pull.branch, "Change the pull request", by or self._pull.author)
        self.wait_until(self._is_quiet)
        return commit

    def close(self) -> None:
        """This pull request."""
        self._pull.is_open = False
        self._github.announce_pull(self._pull, "closed", MAINTAINER)
        self.wait_until(self._is_quiet)

    @property
    def head(self) -> str | None:
        """None for an issue."""
        pull = self._github.pull(self.number)
        return self._github.git.head(pull.branch) if pull else None

    @property
    def check_runs(self) -> list[CheckRun]:
        """On this pull request's head."""
        head = self.head
        return [run for run in self._github.check_runs if run.head_sha == head]

    @property
    def comments(self) -> list[Comment]:
        return [comment for comment in list(self._github.comments.values()) if comment.issue == self.number]

    @property
    def last_answer(self) -> str:
        return [comment.text for comment in self.comments if comment.author == APP][-1]

    @property
    def pull_requests(self) -> list[PullRequest]:
        """Those that this thread's latest job opened."""
        job = self.job_if_any()
        return [pull for pull in self._github.pull_requests if job and job.key in pull.branch]

    @property
    def job(self) -> JobView:
        if job := self.job_if_any():
            return job
        raise self._unexpected("The thread has no job")

    def job_if_any(self) -> JobView | None:
        with self._bot.store.session() as session:
            # One snapshot for the job and its stages.
            shared = self._bot.store.is_shared
            session.connection().exec_driver_sql(
                "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ" if shared else "BEGIN"
            )
            job = self._latest_job(session)
            if job is None:
                return None
            progress = job.attempt.progress if job.state is State.RUNNING else None
            waiting = job.stage.checkpoint if job.state is State.AWAITING_APPROVAL else None
            return JobView(
                key=job.key,
                state=job.state,
                commit=job.commit,
                stage=job.stage.name,
                progress=Progress.model_validate(progress) if progress else None,
                machines=[attempt.machine for stage in job.stages for attempt in stage.attempts],
                status=self._github.comments.get(job.status.github_id or 0),
                checkpoint=self._github.comments.get(waiting.comment.github_id or 0) if waiting else None,
            )

    @property
    def workspace(self) -> Path:
        """A copy of the job's last upload. It is deleted when the harness closes."""
        with self._bot.store.session() as session:
            if job := self._latest_job(session):
                folder = tempfile.mkdtemp(dir=self._github.git.folder.parent)
                return workspaces.unpacked_workspace(session, job, Path(folder)).root
        raise self._unexpected("The thread has no job")

    @property
    def runner_log(self) -> str:
        job = self.job_if_any()
        logs = sorted(self._bot.settings.data_folder.glob(f"logs/{job.key}-*.log")) if job else []
        logs += [run.log for run in self._github.actions.runs if job and job.key in run.title and run.process]
        return "".join(log.read_text(errors="replace") for log in logs)

    def wait_for_checkpoint_or_end(self, watch: Callable[[JobView], None] = lambda _: None) -> Comment | None:
        """A checkpoint that hasn't been returned before, or None once the job has ended and had its say."""

        def at_rest() -> JobView | None:
            job = self.job
            watch(job)
            is_new = job.checkpoint is not None and job.checkpoint.id not in self._checkpoints_met
            return job if (is_new or job.state.ended) and self._is_quiet() else None

        checkpoint = self.wait_until(at_rest).checkpoint
        if checkpoint:
            self._checkpoints_met.add(checkpoint.id)
        return checkpoint

    def wait_for_checkpoint(self) -> Comment:
        if checkpoint := self.wait_for_checkpoint_or_end():
            return checkpoint
        raise self._unexpected("The job ended before a checkpoint")

    def wait_for_end(self) -> JobView:
        if self.wait_for_checkpoint_or_end():
            raise self._unexpected("The job is waiting at a checkpoint")
        return self.job

    def settle(self) -> None:
        """Waits until the bot has seen the reactions so far, and has nothing left to say."""
        start = len(self._github.calls)

        def polled() -> bool:
            job = self.job_if_any()
            if job is None or job.checkpoint is None:
                return True
            # The first poll may have begun before now, and the third shows that the second was acted on.
            return sum(f"/{job.checkpoint.id}/reactions" in call.path for call in self._github.calls[start:]) >= 3

        self.wait_until(polled)
        self.wait_until(self._is_quiet)

    def wait_until(self, condition: Callable[[], T | None]) -> T:
        began = time.monotonic()
        while not (value := condition()):
            if (waited := time.monotonic() - began) > self._timeout:
                raise self._unexpected(f"Nothing came of {self._timeout:g} s of waiting")
            # A long wait is for a runner, which has better use for the CPU.
            time.sleep(max(self._bot.settings.tick_seconds, min(waited / 20, _LONGEST_PAUSE_SECONDS)))
        return value

    def transcript(self) -> str:
        return "\n\n".join(f"--- {comment.author.login}\n{comment.text}" for comment in self.comments)

    def _latest_job(self, session: Session) -> Job | None:
        """The bot may not know the repository's new name yet."""
        names = [self._github.name, *self._github.former_names]
        own = select(Job).where(Job.repository.in_(names), Job.issue == self.number)
        return session.scalars(own.order_by(Job.id.desc()).limit(1)).first()

    def _is_quiet(self) -> bool:
        unhandled = select(Delivery.id).where(Delivery.due_at.is_not(None))
        unsent = select(Write.id).where(Write.issue == self.number, Write.due_at.is_not(None), Write.kind != Kind.TIDY)
        with self._bot.store.session() as session:
            return session.execute(unhandled.union_all(unsent)).first() is None

    def _unexpected(self, what: str) -> Unexpected:
        return Unexpected(f"{what}.\n\n{self.transcript()}\n\n--- the runners' log\n{self.runner_log[-5000:]}")
