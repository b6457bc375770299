"""Runners as workflow runs on a project's self-hosted GPU machines."""

import json
import time

from sqlalchemy.orm import Session

from liger_perf_bot.config.repository import Rules
from liger_perf_bot.config.settings import Settings
from liger_perf_bot.github.repo import Repo
from liger_perf_bot.launchers import Launcher, Slot, fleet_slots
from liger_perf_bot.messages import failures
from liger_perf_bot.outbox import writes
from liger_perf_bot.store.tables import Job, Kind
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import GpuFamily

# Between looks for a run that GitHub hasn't named, for which the runner may be waiting.
_SEARCH_TICKS = 10


class ActionsLauncher(Launcher):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.wait_seconds = settings.start_seconds

    def slots(self, wanted: GpuFamily, rules: Rules) -> list[Slot]:
        allowed = self._settings.slots
        sizes = {family: allowed.get(family) or allowed.get(GpuFamily.AUTO, 0) for family in rules.runners}
        if not any(sizes.values()):
            raise Refusal(failures.families_not_listed(allowed))
        return fleet_slots({family: size for family, size in sizes.items() if size}, wanted)

    def order(self, session: Session, job: Job, slot: Slot, rules: Rules) -> None:
        # Anyone who can read the repository can read the inputs.
        inputs = {"launch": job.attempt.name, "labels": json.dumps(rules.runners[slot.family])}
        dispatch = {
            "workflow": self._settings.workflow_file,
            "branch": job.default_branch,
            "inputs": inputs,
            # The caller's `run-name`.
            "title": f"liger-perf {job.attempt.name}",
        }
        job.attempt.dispatch = writes.add(session, job, Kind.DISPATCH, dispatch)

    def check(self, repo: Repo, job: Job) -> str | None:
        attempt, dispatch = job.attempt, job.attempt.dispatch
        # Once a runner has claimed, its heartbeats say more than GitHub does.
        if dispatch is None or dispatch.due_at or attempt.claimed_at:
            return None
        if dispatch.failure:
            raise Refusal(failures.not_dispatched(dispatch.payload["workflow"], dispatch.failure))
        waited = time.time() - attempt.checked_at
        if dispatch.github_id is None:
            if waited > max(_SEARCH_TICKS * self._settings.tick_seconds, (time.time() - attempt.started_at) / 10):
                attempt.checked_at = time.time()
                if run := repo.find_run(dispatch.payload["workflow"], dispatch.payload["title"]):
                    dispatch.github_id, dispatch.url = run.id, run.url
        elif waited > self._settings.status_seconds:
            attempt.checked_at = time.time()
            if conclusion := repo.run_conclusion(dispatch.github_id):
                return failures.run_ended(conclusion)
        return None

    def recall(self, session: Session, job: Job) -> None:
        if job.attempt.dispatch and not job.attempt.ending:
            writes.add(session, job, Kind.STOP_RUN, {"of": job.attempt.dispatch.id})
