"""One transaction's changes to a job, under its lease: its state, and what the thread is told of it."""

import logging
import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sqlalchemy import event
from sqlalchemy.orm import Session

from liger_perf_bot.config.repository import Rules
from liger_perf_bot.context import Bot
from liger_perf_bot.messages import progress, status
from liger_perf_bot.outbox import bench_verdicts, writes
from liger_perf_bot.outbox.regression_issues import Tracker
from liger_perf_bot.page_access import links
from liger_perf_bot.store.tables import Job, Schedule, Stage, State, Trigger, Write
from liger_perf_workflows.request import Request
from liger_perf_workflows.wire import Ending, Progress
from liger_perf_workflows.workflow import Approval, Workflow

log = logging.getLogger(__name__)

_LONGEST_ENDING = 10_000


@dataclass(frozen=True)
class Transaction:
    bot: Bot
    session: Session
    job: Job

    @property
    def workflow(self) -> Workflow[Any]:
        return self.bot.workflows[self.job.workflow]

    @cached_property
    def request(self) -> Request:
        return self.bot.request_of(self.job)

    @cached_property
    def rules(self) -> Rules:
        return self.bot.rules_of(self.job)

    @property
    def schedule(self) -> Schedule:
        """Of a scheduled check."""
        return self.session.get_one(Schedule, -self.job.issue)

    @property
    def overdue(self) -> bool:
        return self.job.deadline is not None and self.job.deadline < time.time()

    def say(self, body: str, last_line: str = "") -> Write:
        return writes.comment(self.session, self.job, writes.fitted(self.session, self.job, body), last_line)

    def enter(self, state: State) -> None:
        settings, job, now = self.bot.settings, self.job, time.time()
        self._let_go_of_the_runner()
        allowed = {
            State.QUEUED: settings.queue_seconds,
            State.RUNNING: self.bot.launcher.wait_seconds + self.rules.stage_seconds,
            State.AWAITING_APPROVAL: self.rules.checkpoint_seconds,
            State.PUBLISHING: settings.publish_seconds,
        }
        job.state, job.entered_at, job.poll_at, job.place = state, now, now, None
        job.deadline = None if state.ended else now + allowed[state]
        job.prune_at = now + settings.keep_seconds if state.ended else None
        # The scheduler and the poller look after the jobs that wait.
        job.due_at = now if state in (State.RUNNING, State.PUBLISHING) else job.deadline
        self.show_status()
        if job.verdict:
            bench_verdicts.show_state(self.session, job.verdict, state, page=links.job_page(self.bot, job))
        self._note_once_committed(state)

    def queue_next_stage(self, approval: Approval | None) -> None:
        position = self.job.stage.position + 1 if self.job.stages else 0
        if position == len(self.workflow.stages):
            self.enter(State.DONE)
            return
        stage = Stage(position=position, name=self.workflow.stages[position].name)
        if approval:
            stage.approved_variant, stage.approved_digest = approval.variant, approval.digest
        self._let_go_of_the_runner()
        self.job.stages.append(stage)
        self.enter(State.QUEUED)

    def end(self, state: State, body: str, last_line: str = "") -> None:
        self.say(body, last_line)
        self.keep_ending(body)
        self.enter(state)

    def keep_ending(self, body: str) -> None:
        """Its first paragraph is the verdict."""
        self.job.ending = body.partition("\n")[0][:_LONGEST_ENDING]

    def fail(self, cause: str) -> None:
        job = self.job
        dispatch = job.attempt.dispatch if job.state is State.RUNNING and job.stage.attempts else None
        log_url = dispatch.url if dispatch else None
        self.keep_ending(progress.failed(job.stage.name, cause))
        if job.verdict:
            bench_verdicts.show_state(self.session, job.verdict, State.FAILED, cause)
        if job.trigger is Trigger.SCHEDULE:
            Tracker(self.session, self.schedule).report_failure(cause, log_url)
        else:
            self.say(progress.failed(job.stage.name, cause, log_url))
        self.enter(State.FAILED)

    def show_status(self) -> None:
        job, body = self.job, self.status(self.job.place)
        if body == job.status_text:
            return
        job.status_text, job.status_at = body, time.time()
        if job.trigger is not Trigger.COMMENT:
            return
        if job.status in self.session.new:
            job.status.payload = {"body": body}
        else:
            writes.edit(self.session, job.status, body)

    def status(self, place: int | None) -> str:
        job = self.job
        planned = self.workflow.stages if job.workflow in self.bot.workflows else ()
        cells = {stage.name: self._stage_cell(stage, place) for stage in job.stages}
        cells |= {stage.name: status.stage_not_started() for stage in planned if stage.name not in cells}
        return status.whole(job, self.request, cells, links.job_page(self.bot, job))

    def _let_go_of_the_runner(self) -> None:
        job = self.job
        if job.state is State.RUNNING and job.stage.attempts:
            job.attempt.closed, job.slot = True, None
            self.bot.launcher.recall(self.session, job)

    def _stage_cell(self, stage: Stage, place: int | None) -> str:
        attempt = stage.attempts[-1] if stage.attempts else None
        approver = stage.checkpoint.approved_by if stage.checkpoint else None
        if stage.report is not None and attempt and attempt.ending is not Ending.FINISHED:
            return status.stage_cut_short()
        if stage.report is not None or approver:
            following = (later for later in self.job.stages if later.position == stage.position + 1)
            gpu = attempt.machine.get("gpu") if attempt and attempt.machine else None
            return status.stage_done(gpu, approver, next((later.approved_variant for later in following), None))
        if attempt is None or self.job.state is not State.RUNNING:
            return status.stage_at_rest(self.job.state, place)
        step = Progress.model_validate(attempt.progress) if attempt.progress else None
        return status.stage_running(len(stage.attempts), step, attempt.dispatch.url if attempt.dispatch else None)

    def _note_once_committed(self, state: State) -> None:
        fields = {"job": self.job.key, "repository": self.job.repository, "issue": self.job.issue, "state": state}

        def note(_: Session) -> None:
            if self.job.state is state:
                self.bot.metrics.states.labels(state).inc()
                log.info("A job changed its state", extra=fields)

        event.listen(self.session, "after_commit", note, once=True)
