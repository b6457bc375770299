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


def former_names(session: Session, name: str) -> list[str]:
    """Those under the same owner: what an operator allowed doesn't pass to another with the repository."""
    lists = session.scalars(select(KnownRepository.former_names).where(KnownRepository.repository == name))
    return [each for its in lists for each in its if each.partition("/")[0] == name.partition("/")[0]]
