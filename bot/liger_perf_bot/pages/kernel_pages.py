"""A repository's kernels by distance from the limit, each one's history, and the CSV of either."""

import re
from collections import defaultdict
from itertools import zip_longest
from operator import attrgetter

from fastapi import Response
from fastapi.responses import StreamingResponse
from pydantic import Field
from sqlalchemy.orm import Session

from liger_perf_bot.history import export, reading
from liger_perf_bot.history.ranking import furthest_first, headline, slowest_pass
from liger_perf_bot.history.reading import Latest, Place
from liger_perf_bot.history.steps import most_to_gain, steps_at
from liger_perf_bot.page_access.repositories import Repository
from liger_perf_bot.pages import charts, regressions
from liger_perf_bot.pages.commands import Commands
from liger_perf_bot.pages.visit import Problem, Query, Visit
from liger_perf_bot.store.history_tables import Series
from liger_perf_workflows.judging.speed.cells import LIMIT
from liger_perf_workflows.liger.paths import KERNEL_NAME
from liger_perf_workflows.search.diagnosis import AT_THE_LIMIT

_ENTRIES_A_PAGE = 50
_MOST_ROWS = 500
# Thirteen years of nightly checks. Of a longer history, the charts show the stretch that holds the page.
_MOST_CHARTED = 5000


class _Where(Query):
    gpu: str | None = None
    branch: str | None = None


class _Shown(_Where):
    series: int | None = None
    page: int = Field(default=1, ge=1, le=10**6)


class _Exported(_Where):
    kernel: str | None = Field(default=None, pattern=KERNEL_NAME)
    all: bool = False


def ranking(visit: Visit) -> Response:
    query, repository = visit.query(_Where), visit.repository_in_path()
    places = reading.places(visit.session, repository.id)
    place = _matching(places, query, repository)[0] if places else None
    ranked = furthest_first(reading.latest(visit.session, place)) if place else []
    steps = steps_at(visit.session, place) if place else []
    return visit.page(
        "ranking.html",
        steps=steps,
        prospects=most_to_gain(steps),
        repository=repository,
        places=places,
        place=place,
        ranked=ranked[:_MOST_ROWS],
        slowest_pass=slowest_pass,
        at_the_limit=AT_THE_LIMIT,
        commands=Commands(place is None or place.branch == repository.default_branch),
    )


def history(visit: Visit) -> Response:
    query, repository, session = visit.query(_Shown), visit.repository_in_path(), visit.session
    kernel = visit.request.path_params["kernel"]
    places = _places_of(visit, repository, kernel)
    place = _matching(places, query, repository)[0]
    every = reading.latest(session, place, kernel)
    shown, lacking = _chosen(session, every, query.series)
    count, skip = reading.length(session, shown.series), (query.page - 1) * _ENTRIES_A_PAGE
    if skip >= count:
        raise Problem(404, "The history isn't that long", f"This shape has {count:,} measurements.")
    course = reading.course(session, shown.series, _MOST_CHARTED, skip - skip % _MOST_CHARTED)
    # One more, for the change and the toolchain of the page's last.
    entries = reading.entries(session, shown.series, _ENTRIES_A_PAGE + 1, skip)
    return visit.page(
        "history.html",
        repository=repository,
        kernel=kernel,
        places=places,
        place=place,
        every=every[:_MOST_ROWS],
        lookalikes=_lookalikes(every),
        shown=shown,
        lacking=lacking,
        regressions=regressions.of_kernel(session, place, kernel),
        bisection=Commands(place.branch == repository.default_branch).bisect(shown, entries[:_ENTRIES_A_PAGE]),
        count=count,
        charted=len(course.at),
        charts=charts.of(course, shown.profiled),
        entries=list(zip_longest(entries, entries[1:]))[:_ENTRIES_A_PAGE],
        notable=LIMIT,
        page=query.page,
        has_older=len(entries) > _ENTRIES_A_PAGE,
    )


def csv(visit: Visit) -> Response:
    query, repository = visit.query(_Exported), visit.repository_in_path()
    if query.kernel:
        places = _places_of(visit, repository, query.kernel)
    else:
        places = reading.places(visit.session, repository.id)
    matching = _matching(places, query, repository) if places else []
    # Liger's columns name the GPU, and have no room for a branch.
    one_branch = (place for place in matching if place.branch == matching[0].branch)
    latest = [each for place in one_branch for each in reading.latest(visit.session, place, query.kernel)]
    named = {"Content-Disposition": f'attachment; filename="{query.kernel or "all"}_benchmark_data.csv"'}
    return StreamingResponse(export.chunks(visit.bot.store, latest, query.all), headers=named, media_type="text/csv")


def _places_of(visit: Visit, repository: Repository, kernel: str) -> list[Place]:
    if not re.fullmatch(KERNEL_NAME, kernel):
        raise Problem(404, "No kernel has such a name", "It is its file's name, such as `rms_norm`.")
    if places := reading.places(visit.session, repository.id, kernel):
        return places
    advice = f"Comment `/liger-perf profile {kernel}` on an issue to start it. Dry runs and pull requests add nothing."
    raise Problem(404, f"{kernel} has no history yet", advice)


def _matching(places: list[Place], query: _Where, repository: Repository) -> list[Place]:
    """The default branch's first."""
    found = [each for each in places if query.gpu in (None, each.gpu) and query.branch in (None, each.branch)]
    if not found:
        there = ", ".join(f"{each.gpu} on `{each.branch}`" for each in places[:20])
        raise Problem(404, "Nothing was measured on that GPU and branch", f"There are figures for {there}.")
    return sorted(found, key=lambda each: each.branch != repository.default_branch)


def _lookalikes(every: list[Latest]) -> set[int]:
    """The series that only their other tensors tell apart, as those with and without a bias."""
    alike = defaultdict[tuple[str, ...], list[int]](list)
    for series in (each.series for each in every):
        alike[series.shape, series.provider, series.model].append(series.id)
    return {each for ids in alike.values() if ids[1:] for each in ids}


def _chosen(session: Session, every: list[Latest], number: int | None) -> tuple[Latest, str | None]:
    """A tab brings another GPU's or branch's series along. Also gives its shape, if that wasn't measured here."""
    if number is None:
        return headline(every), None
    here, wanted = every[0].series, session.get(Series, number) if 0 < number < 2**31 else None
    if wanted is None or (wanted.repository_id, wanted.kernel) != (here.repository_id, here.kernel):
        raise Problem(404, "The kernel has no such series", "Leave out `series` to get the list of them.")
    identity = attrgetter("provider", "case_key", "model")
    found = next((each for each in every if identity(each.series) == identity(wanted)), None)
    return (found, None) if found else (headline(every), wanted.shape)
