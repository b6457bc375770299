"""What each stage of `create` leaves in the workspace."""

from typing import Literal

from liger_perf_workflows.judging.liger_tests import Gate
from liger_perf_workflows.judging.verification import Verification
from liger_perf_workflows.lab.formula_experiments import OpAnalysis
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.lab.readings import Measurement
from liger_perf_workflows.llm.records import LlmUse
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Record


class Analysis(Record):
    version: Literal[1] = 1
    commit: str
    machine: Machine
    found: OpAnalysis
    # The checkout's kernels that compute the same.
    twins: list[str] = []


class FirstVersion(Record):
    """The op before any search."""

    version: Literal[1] = 1
    # None until one is right.
    patch: Patch | None = None
    written_by_model: bool = False
    # Why there is none.
    failure: str = ""
    llm_use: LlmUse = LlmUse()
    # How many of the request's revisions it has taken up, and the op's file that the last is about.
    revisions: int = 0
    revised: str = ""


class Generation(Record):
    version: Literal[1] = 1
    machine: Machine
    # Of the first version, beside PyTorch.
    measurements: list[Measurement]
    # Why its launch settings weren't searched.
    search_failure: str = ""


class Validation(Record):
    version: Literal[1] = 1
    machine: Machine
    variant: str
    patch: Patch
    written_by_model: bool
    # Why there is no pull request; empty when there is one.
    failure: str = ""
    verification: Verification
    gate: Gate | None = None
    measurements: list[Measurement] = []
    limit_us: float | None = None
