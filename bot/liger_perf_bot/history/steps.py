"""The training steps of a branch's history, and the kernels with most to gain in them."""

from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from liger_perf_bot.history.figures import OpFigure
from liger_perf_bot.history.reading import Place
from liger_perf_bot.store.history_tables import Run, StepPoint
from liger_perf_bot.store.tables import Job
from liger_perf_workflows.request import GpuFamily

_MOST_READ = 500


@dataclass(frozen=True)
class StepEntry:
    point: StepPoint
    commit: str
    job_key: str
    family: GpuFamily


@dataclass(frozen=True)
class Prospect:
    """A kernel, in the step of which it could save the largest share."""

    op: OpFigure
    step: StepPoint
    family: GpuFamily

    @property
    def share(self) -> float:
        return self.op.to_gain_us / self.step.step_us


def steps_at(session: Session, place: Place) -> list[list[StepEntry]]:
    """For each model and its sizes, the newest first."""
    own = select(StepPoint).filter_by(**place._asdict()).order_by(StepPoint.at.desc(), StepPoint.id.desc())
    found: dict[tuple[str, str], list[StepEntry]] = {}
    for point, commit, key, family in session.execute(
        own.add_columns(Run.commit, Job.key, Job.family)
        .join(Run, Run.id == StepPoint.run_id)
        .join(Job)
        .limit(_MOST_READ)
    ):
        found.setdefault((point.model, point.sizes), []).append(StepEntry(point, commit, key, family))
    return list(found.values())


def most_to_gain(steps: list[list[StepEntry]]) -> list[Prospect]:
    every = [
        Prospect(OpFigure.model_validate(op), its[0].point, its[0].family) for its in steps for op in its[0].point.ops
    ]
    best: dict[str, Prospect] = {}
    for each in sorted(every, key=lambda each: -each.share):
        best.setdefault(each.op.kernel, each)
    return list(best.values())
