"""What all tables share, and what a row needs for workers to claim it."""

import time
from enum import StrEnum
from typing import Any, ClassVar

from sqlalchemy import (
    JSON,
    Dialect,
    Double,
    Enum,
    MetaData,
    Text,
    TypeDecorator,
    bindparam,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, declared_attr, mapped_column

Json = dict[str, Any]

# Read when a statement runs, so that one which an idle thread repeats is built only once.
NOW = bindparam("now", callable_=time.time, type_=Double)


class _AnyText(TypeDecorator[str]):
    """PostgreSQL refuses a NUL and both databases a lone surrogate, and outside text may hold either."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "\ufffd").encode(errors="replace").decode()


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
            "ix": "ix_%(table_name)s_%(column_0_name)s",
        }
    )
    type_annotation_map: ClassVar = {
        str: _AnyText,
        float: Double,
        Json: JSON,
        StrEnum: Enum(StrEnum, native_enum=False, length=32),
    }

    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-1)


class LeasedRow(Base):
    """A row that threads claim. Its version makes the commit of a thread that lost its lease fail."""

    __abstract__ = True

    created_at: Mapped[float] = mapped_column(default=time.time)
    # None once nothing is left to do.
    due_at: Mapped[float | None] = mapped_column(index=True, default=time.time)
    lease_until: Mapped[float] = mapped_column(default=0.0)
    # Random for each claim.
    holder: Mapped[str | None]
    # Claims since the last one that went well.
    tries: Mapped[int] = mapped_column(default=0)
    version: Mapped[int] = mapped_column()

    @declared_attr.directive
    def __mapper_args__(cls) -> Json:
        return {"version_id_col": cls.version}
