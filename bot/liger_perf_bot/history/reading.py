"""Reads the history back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import ColumnElement, ScalarSelect, Select, func, select, tuple_
from sqlalchemy.orm import Session, aliased

from liger_perf_bot.store.history_tables import Point, Run, Series, StepPoint
from liger_perf_bot.store.tables import Job
from liger_perf_workflows.liger.providers import LIGER, LIGER_COMPILED
from liger_perf_workflows.request import GpuFamily

_ANY = aliased(Point)


class Place(NamedTuple):
    """Figures are only ever put beside those of the same branch and GPU."""

    repository_id: int
    branch: str
    gpu: str


@dataclass(frozen=True)
class Entry:
    point: Point
    run: Run
    job_key: str
    family: GpuFamily


@dataclass(frozen=True)
class Latest:
    """A series as it stands."""

    series: Series
    entry: Entry
    # Its last point from a profile. The limit depends on the shape and the GPU, so it holds for later commits too.
    profiled: Point | None

    @property
    def limit_us(self) -> float | None:
        limits = (self.profiled.forward_limit_us, self.profiled.backward_limit_us) if self.profiled else ()
        return sum(filter(None, limits)) or None

    @property
    def share_of_limit(self) -> float | None:
        return self.limit_us and self.limit_us / self.entry.point.full_us


class Course(NamedTuple):
    """A stretch of a series as columns, oldest first."""

    at: Sequence[float]
    forward_us: Sequence[float]
    backward_us: Sequence[float]
    peak_bytes: Sequence[float]
    toolchain: Sequence[str]
    commit: Sequence[str]


def places(session: Session, repository_id: int, kernel: str | None = None) -> list[Place]:
    """The one with the most series first."""
    query = select(Series.branch, Series.gpu).where(Series.repository_id == repository_id)
    query = query.where(Series.kernel == kernel) if kernel else query
    ordered = query.group_by(Series.branch, Series.gpu).order_by(func.count().desc(), Series.gpu, Series.branch)
    of_steps = select(StepPoint.branch, StepPoint.gpu).where(StepPoint.repository_id == repository_id).distinct()
    found = [*session.execute(ordered), *(() if kernel else sorted(session.execute(of_steps)))]
    return list(dict.fromkeys(Place(repository_id, branch, gpu) for branch, gpu in found))


def latest(session: Session, place: Place, kernel: str | None = None) -> list[Latest]:
    """By kernel; then Liger's own first, and from the narrowest shape."""
    profiled = aliased(Point)
    query = (
        select(Series, Point, Run, Job.key, Job.family, profiled)
        .select_from(Series)
        .join(Point, Point.id == _newest())
        .join(Run, Run.id == Point.run_id)
        .join(Job, Job.id == Run.job_id)
        .outerjoin(profiled, profiled.id == _newest(_ANY.forward_limit_us.is_not(None)))
        .where(Series.repository_id == place.repository_id, Series.branch == place.branch, Series.gpu == place.gpu)
    )
    rows = session.execute(query.where(Series.kernel == kernel) if kernel else query)
    found = (Latest(row[0], Entry(*row[1:5]), row[5]) for row in rows)
    return sorted(found, key=lambda each: _order(each.series))


def length(session: Session, series: Series) -> int:
    return session.scalar(select(func.count()).where(Point.series_id == series.id)) or 0


def course(session: Session, series: Series, most: int, skip: int) -> Course:
    """Counted from the newest. There must be a point there."""
    query = select(Point.at, Point.forward_us, Point.backward_us, Point.peak_bytes, Run.toolchain, Run.commit).join(Run)
    query = query.where(Point.id.in_(_stretch(series, most, skip))).order_by(Point.at, Point.id)
    return Course(*zip(*session.connection().execute(query).all(), strict=True))


def entries(session: Session, series: Series, most: int, skip: int = 0, before: Point | None = None) -> list[Entry]:
    """The newest first."""
    chosen = _stretch(series, most, skip)
    chosen = chosen.where(tuple_(_ANY.at, _ANY.id) < (before.at, before.id)) if before else chosen
    query = select(Point, Run, Job.key, Job.family).select_from(Point).join(Run).join(Job).where(Point.id.in_(chosen))
    return [Entry(*row) for row in session.execute(query.order_by(Point.at.desc(), Point.id.desc()))]


def dimensions(series: Series) -> tuple[int, int, str]:
    """Rows, width and dtype."""
    sizes, _, dtype = series.shape.partition(" ")
    *leading, width = map(int, sizes.split("×"))
    return math.prod(leading), width, dtype


def _stretch(series: Series, most: int, skip: int) -> Select[int]:
    own = select(_ANY.id).where(_ANY.series_id == series.id)
    return own.order_by(_ANY.at.desc(), _ANY.id.desc()).offset(skip).limit(most)


def _newest(*conditions: ColumnElement[bool]) -> ScalarSelect[int]:
    own = select(_ANY.id).where(_ANY.series_id == Series.id, *conditions).correlate(Series)
    return own.order_by(_ANY.at.desc(), _ANY.id.desc()).limit(1).scalar_subquery()


def _order(series: Series) -> tuple[object, ...]:
    rows, width, dtype = dimensions(series)
    provider = series.provider != LIGER, series.provider != LIGER_COMPILED, series.provider
    return series.kernel, provider, series.model, dtype, width, rows, series.case_key
