"""A launcher starts `liger-perf run-job` somewhere. The runner learns all else from the bot."""

from dataclasses import dataclass, field
from typing import Protocol

from liger_perf_workflows.request import GpuFamily


@dataclass(frozen=True)
class Launch:
    name: str
    gpu: GpuFamily
    bot_url: str
    token: str = field(repr=False)


class Launcher(Protocol):
    def has_room(self, gpu: GpuFamily) -> bool: ...

    def start(self, launch: Launch) -> None: ...

    def death(self, name: str) -> str | None:
        """How the runner ended, if it is known to have. Otherwise its lease decides."""

    def stop(self, name: str) -> None:
        """Doesn't wait. The runner may have ended already."""

    def close(self) -> None: ...
