"""Moves what is stored of a repository when it, or its default branch, gets another name."""

import logging
from collections.abc import Callable, Sequence

from sqlalchemy import delete, exists, select, update
from sqlalchemy.orm import Session

from liger_perf_bot.github.app import GitHubApp
from liger_perf_bot.inbox.events import InRepository
from liger_perf_bot.store.database import Store
from liger_perf_bot.store.history_tables import Series, StepPoint
from liger_perf_bot.store.repositories import KnownRepository
from liger_perf_bot.store.tables import Delivery, Job, PullVerdict, Schedule, Write

log = logging.getLogger(__name__)


def present_place(store: Store, github: GitHubApp, told: InRepository) -> dict[str, object]:
    """The fields of `InRepository`. A delivery may be late, so where it differs, GitHub is asked."""
    place = {name: getattr(told, name) for name in InRepository.model_fields}
    alike = (KnownRepository.repository_id == told.repository_id) | (KnownRepository.repository == told.repository)
    with store.session() as session:
        known = session.scalars(select(KnownRepository).where(alike)).all()
    if not known:
        _add(store, place)
    elif any(getattr(each, name) != its for each in known for name, its in place.items()):
        return next(
            (each.model_dump() for each in follow_all(store, github) if each.repository_id == told.repository_id), place
        )
    return place


def follow_all(store: Store, github: GitHubApp) -> list[InRepository]:
    places = [InRepository.model_validate(each) for each in github.repositories()]
    follow(store, github, places)
    return places


def follow(store: Store, github: GitHubApp, places: Sequence[InRepository]) -> None:
    """`places` are all that the App has."""
    taken, ids = {each.repository for each in places}, [each.repository_id for each in places]
    replaced = KnownRepository.repository.in_(taken) & KnownRepository.repository_id.not_in(ids)
    with store.engine.begin() as connection:
        connection.execute(delete(KnownRepository).where(replaced))
        known_ids = set(connection.scalars(select(KnownRepository.repository_id)))
    for place in places:
        if place.repository_id not in known_ids:
            _add(store, place.model_dump())
        with store.session.begin() as session:
            if known := session.scalar(select(KnownRepository).filter_by(repository_id=place.repository_id)):
                _move(session, known, place, taken, github.repository(place.installation, place.repository).head)


def _add(store: Store, place: dict[str, object]) -> None:
    """Its first delivery and the first listing may come at once."""
    with store.engine.begin() as connection:
        connection.execute(store.insert(KnownRepository).values(place).on_conflict_do_nothing())


def _move(
    session: Session,
    known: KnownRepository,
    place: InRepository,
    taken: set[str],
    head_of: Callable[[str], str | None],
) -> None:
    fields = place.model_dump()
    has_changed = any(getattr(known, name) != its for name, its in fields.items())
    # If the old default branch is still there, another has taken its place, with a history of its own.
    if known.default_branch != place.default_branch and head_of(known.default_branch) is None:
        _move_branch(session, place.repository_id, known.default_branch, place.default_branch)
    # Work that was under way at the rename may have added rows under a former name since.
    if names := {known.repository} if has_changed else set(known.former_names) - taken:
        for table in (Write, PullVerdict):
            moved = update(table).where(table.repository.in_(names))
            session.execute(moved.values(repository=place.repository, installation=place.installation))
        session.execute(update(Delivery).where(Delivery.repository.in_(names)).values(repository=place.repository))
        for kind in (Job, Schedule):
            session.execute(update(kind).filter_by(repository_id=place.repository_id).values(fields))
    if known.repository != place.repository:
        log.info("A repository was renamed from %s", known.repository, extra={"repository": place.repository})
        known.former_names = [*known.former_names, known.repository]
    for name, its in fields.items():
        setattr(known, name, its)


def _move_branch(session: Session, repository_id: int, old: str, new: str) -> None:
    session.execute(update(Job).filter_by(repository_id=repository_id, base_branch=old).values(base_branch=new))
    for table in (Schedule, Series, StepPoint):
        # An earlier branch of that name keeps its own.
        if not session.scalar(select(exists().where(table.repository_id == repository_id, table.branch == new))):
            session.execute(update(table).filter_by(repository_id=repository_id, branch=old).values(branch=new))
