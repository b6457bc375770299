"""A launcher starts `liger-perf run-job` somewhere. The runner learns all else from the bot."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sqlalchemy.orm import Session

from liger_perf_bot.config.repository import Rules
from liger_perf_bot.github.repo import Repo
from liger_perf_bot.messages import failures
from liger_perf_bot.store.tables import Job
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import GpuFamily


@dataclass(frozen=True)
class Slot:
    """Room for one runner. Every replica calls it by the same name."""

    name: str
    # `AUTO` where it isn't known.
    family: GpuFamily
    index: int


@dataclass(frozen=True)
class RunnerStart:
    name: str
    slot: Slot
    bot_url: str
    ticket: str = field(repr=False)


class Launcher:
    """One that runs a program overrides `start`, `processes` and `stop`. One that asks GitHub overrides the rest."""

    # How long a runner may take to come, beyond its lease.
    wait_seconds = 0.0

    def slots(self, wanted: GpuFamily, rules: Rules) -> list[Slot]:
        """Those that could take the job, the best first. Raises `Refusal` if none ever will."""
        raise NotImplementedError

    def start(self, launch: RunnerStart) -> None:
        """Called once the attempt is committed."""

    def processes(self) -> Mapping[str, str | None]:
        """By launch, those that this replica started and hasn't stopped, with how each died if it has."""
        return {}

    def stop(self, name: str) -> None:
        """Doesn't wait. The runner may have ended already."""

    def close(self) -> list[str]:
        """At shutdown. Returns the launches that it ended."""
        return []

    def order(self, session: Session, job: Job, slot: Slot, rules: Rules) -> None:
        """Called in the transaction that makes the job's attempt."""

    def check(self, repo: Repo, job: Job) -> str | None:
        """How the job's runner died, if it is known to have. Raises `Refusal` if no other would do better."""
        return None

    def recall(self, session: Session, job: Job) -> None:
        """Called in the transaction that closes the job's attempt."""


def matching(slots: list[Slot], wanted: GpuFamily) -> list[Slot]:
    """A slot of unknown family takes what no other does, and its runner's pre-flight judges the GPU."""
    if wanted is GpuFamily.AUTO:
        return slots
    return [slot for slot in slots if slot.family is wanted] or [s for s in slots if s.family is GpuFamily.AUTO]


def fleet_slots(sizes: Mapping[GpuFamily, int], wanted: GpuFamily) -> list[Slot]:
    slots = [Slot(f"{family}/{index}", family, index) for family, size in sizes.items() for index in range(size)]
    if found := matching(slots, wanted):
        return found
    raise Refusal(failures.no_such_gpu(wanted, sizes))
