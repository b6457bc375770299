"""What the search asks of a source of variants."""

from collections.abc import Iterator
from typing import Protocol

from liger_perf_workflows.lab import Lab
from liger_perf_workflows.optimize.notebook import Notebook
from liger_perf_workflows.optimize.records import Variant


class Proposer(Protocol):
    name: str

    def propose(self, lab: Lab, notebook: Notebook) -> Iterator[Variant]:
        """Each variant is judged and in the notebook before the next is asked for."""
