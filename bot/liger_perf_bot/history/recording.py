"""Keeps a finished stage's figures, once."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice

from pydantic import ValidationError
from sqlalchemy import insert, select

from liger_perf_bot.history.figures import Figure, StepFigure
from liger_perf_bot.store.database import Store
from liger_perf_bot.store.history_tables import Point, Run, Series, StepPoint
from liger_perf_bot.store.tables import Job, Origin
from liger_perf_workflows.judging.speed.figures import Fields
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.workflow import Figures

log = logging.getLogger(__name__)

# A check of all Liger's kernels has about 500.
MOST_FIGURES = 2000
_MOST_STEPS = 20
_LONGEST_GPU, _LONGEST_TOOLCHAIN = 80, 160
_IDENTITY = ("kernel", "provider", "case_key", "model")
_OF_THE_SERIES = {*_IDENTITY, "shape"}
# What records that fit their schema, and make no sense, can raise.
NONSENSE = (Refusal, ValueError, ArithmeticError, LookupError, StopIteration, RuntimeError)


def record(store: Store, job: Job, found: Figures | None) -> None:
    """In a transaction of its own, so the caller's must not have written yet. Bad records don't fail the job."""
    if found is None or found.machine.simulated or job.origin in (Origin.PULL_REQUEST, Origin.FORK):
        return
    try:
        figures, dropped = _within_bounds(found.rows)
        steps = [StepFigure.model_validate(each) for each in islice(found.steps, _MOST_STEPS)]
    except NONSENSE:
        log.warning("A stage's records have no figures that the history can use", extra={"job": job.key})
        return
    if dropped:
        log.warning("Some of a stage's figures are out of bounds, and left out of the history", extra={"job": job.key})
    gpu, toolchain = _name(found.machine.gpu, _LONGEST_GPU), _name(found.machine.toolchain, _LONGEST_TOOLCHAIN)
    if (figures or steps) and gpu:
        keep(store, job, gpu, toolchain, figures, steps)


def gpu_of(job: Job) -> str | None:
    """As the history names it. None for a dry run."""
    machines = [attempt.machine for stage in job.stages for attempt in stage.attempts if attempt.machine]
    return (
        _name(str(machines[-1].get("gpu", "")), _LONGEST_GPU)
        if machines and not machines[-1].get("simulated")
        else None
    )


def keep(
    store: Store, job: Job, gpu: str, toolchain: str, figures: Iterable[Figure], steps: Sequence[StepFigure] = ()
) -> None:
    # The last of a kind counts, as in a check. Sorted, so that two replicas with the same series can't deadlock.
    by_identity = dict(sorted({tuple(getattr(each, name) for name in _IDENTITY): each for each in figures}.items()))
    place = {"repository_id": job.repository_id, "branch": job.base_branch, "gpu": gpu}
    run = {"job_id": job.id, "stage": job.stage.name, "commit": job.commit, "toolchain": toolchain}
    with store.engine.begin() as connection:
        run_id = connection.scalar(store.insert(Run).values(run).on_conflict_do_nothing().returning(Run.id))
        if run_id is None:
            return
        if steps:
            when = {"run_id": run_id, "at": job.created_at}
            connection.execute(insert(StepPoint), [place | when | each.model_dump(mode="json") for each in steps])
        listed = select(Series.id, *(getattr(Series, name) for name in _IDENTITY)).filter_by(**place)

        def series_ids() -> dict[tuple[str, ...], int]:
            return {tuple(row[1:]): row[0] for row in connection.execute(listed)}

        # Only the new ones, since on PostgreSQL even a conflict uses up an id.
        ids = series_ids()
        if new := [each for identity, each in by_identity.items() if identity not in ids]:
            rows = [place | each.model_dump(include=_OF_THE_SERIES) for each in new]
            connection.execute(store.insert(Series).on_conflict_do_nothing(), rows)
            ids = series_ids()
        points = [
            each.model_dump(mode="json", exclude=_OF_THE_SERIES)
            | {"series_id": ids[identity], "run_id": run_id, "at": job.created_at}
            for identity, each in by_identity.items()
        ]
        if points:
            connection.execute(insert(Point), points)


def _within_bounds(unchecked: Iterable[Fields]) -> tuple[list[Figure], bool]:
    """Also says whether any were left out."""
    offered, figures = list(islice(unchecked, MOST_FIGURES + 1)), []
    for fields in offered[:MOST_FIGURES]:
        with suppress(ValidationError):
            figures.append(Figure.model_validate(fields | {"model": _name(fields.get("model", ""), 64)}))
    return figures, len(figures) < len(offered)


def _name(words: str, longest: int) -> str:
    return "".join(filter(str.isprintable, " ".join(words[:longest].split())))
