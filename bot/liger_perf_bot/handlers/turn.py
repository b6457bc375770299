"""One transaction's changes to a job: its state, and what the thread is told of it."""

import time
from dataclasses import dataclass

from sqlalchemy.orm import Session

from liger_perf_bot import messages, outbox
from liger_perf_bot.bot import Bot
from liger_perf_bot.store.tables import Job, Stage, State, Write
from liger_perf_workflows.wire import Progress
from liger_perf_workflows.workflow import Approval, Workflow


@dataclass(frozen=True)
class Turn:
    bot: Bot
    session: Session
    job: Job

    @property
    def workflow(self) -> Workflow:
        return self.bot.workflows[self.job.workflow]

    @property
    def overdue(self) -> bool:
        return self.job.deadline is not None and self.job.deadline < time.time()

    def say(self, body: str, last_line: str = "") -> Write:
        return outbox.comment(self.session, self.job, body, last_line)

    def enter(self, state: State) -> None:
        settings, job = self.bot.settings, self.job
        if job.state is State.RUNNING:
            self.bot.launcher.stop(job.launch_name)
        # Publishing ends when the outbox has opened the pull request or given up.
        allowed = {
            State.QUEUED: settings.queue_seconds,
            State.RUNNING: settings.stage_seconds,
            State.AWAITING_APPROVAL: settings.checkpoint_seconds,
        }
        job.state = state
        job.deadline = time.time() + allowed[state] if state in allowed else None
        job.due_at = None if state.ended else time.time()
        self.show_status()

    def queue_next_stage(self, approval: Approval | None) -> None:
        position = len(self.job.stages)
        if position == len(self.workflow.stages):
            self.enter(State.DONE)
            return
        stage = Stage(position=position, name=self.workflow.stages[position].name)
        if approval:
            stage.approved_variant, stage.approved_digest = approval.variant, approval.digest
        self.job.stages.append(stage)
        self.enter(State.QUEUED)

    def end(self, state: State, body: str, last_line: str = "") -> None:
        self.say(body, last_line)
        self.enter(state)

    def fail(self, cause: str) -> None:
        self.end(State.FAILED, messages.failed(self.job.stage.name, cause))

    def show_status(self) -> None:
        body = self.status()
        if body != self.job.status.payload["body"]:
            outbox.edit(self.job.status, body)
            self.job.status_at = time.time()

    def status(self) -> str:
        job = self.job
        # A job must be able to end even if a new version of the bot has dropped its workflow.
        planned = self.workflow.stages if job.workflow in self.bot.workflows else ()
        cells = {stage.name: messages.stage_not_started() for stage in planned}
        cells |= {stage.name: self._stage_cell(stage) for stage in job.stages}
        return messages.status(job.workflow, job.request.kernel, job.state, job.base_branch, job.commit, cells)

    def _stage_cell(self, stage: Stage) -> str:
        attempt = stage.attempts[-1] if stage.attempts else None
        if attempt is None or stage.report is None:
            progress = Progress.model_validate(attempt.progress) if attempt and attempt.progress else None
            return messages.stage_under_way(self.job.state, len(stage.attempts), progress)
        approver = stage.checkpoint.approved_by if stage.checkpoint else None
        variant = next((later.approved_variant for later in self.job.stages[stage.position + 1 :]), None)
        return messages.stage_done((attempt.machine or {}).get("gpu"), approver, variant)
