"""Each repository as GitHub last named it. Its id outlasts its name."""

from sqlalchemy import JSON, BigInteger, select
from sqlalchemy.orm import Mapped, Session, mapped_column

from liger_perf_bot.store.base import Base


class KnownRepository(Base):
    __tablename__ = "repositories"

    repository_id: Mapped[int] = mapped_column(BigInteger, unique=True)
    installation: Mapped[int] = mapped_column(BigInteger)
    repository: Mapped[str] = mapped_column(index=True)
    repository_url: Mapped[str]
    default_branch: Mapped[str]
    former_names: Mapped[list[str]] = mapped_column(JSON, default=list)


def other_names(session: Session, name: str) -> list[str]:
    """Those under the same owner: what an operator allowed doesn't pass to another with the repository."""
    found = session.scalars(select(KnownRepository).filter_by(repository=name)).all()
    # Work that was under way at a rename still has the name before it.
    found = found or [each for each in session.scalars(select(KnownRepository)) if name in each.former_names]
    names = (its for each in found for its in (each.repository, *each.former_names))
    return [each for each in names if each != name and each.partition("/")[0] == name.partition("/")[0]]
