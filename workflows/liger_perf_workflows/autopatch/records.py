"""What each stage of `autopatch` leaves in the workspace."""

from typing import Literal

from liger_perf_workflows.cases.model_parts import Gap, Part
from liger_perf_workflows.judging.liger_tests import Gate
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.lab.model_experiments import Inspection
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Record
from liger_perf_workflows.training.steps import MeasuredStep


class Findings(Record):
    """Of trials of a patched model against the plain one."""

    # Those in which the plain model runs.
    trials: int
    dtypes: list[str]
    # Each is a sentence.
    faults: list[str]
    untried: list[str] = []


class Profile(Record):
    version: Literal[1] = 1
    commit: str
    machine: Machine
    found: Inspection
    # Only of a model that Liger already patches.
    audit: Findings | None = None


class Written(Record):
    version: Literal[1] = 1
    patch: Patch
    parts: list[Part]
    # Parts that agreed alone, and not in the whole model.
    dropped: list[Gap] = []


class Validation(Record):
    version: Literal[1] = 1
    machine: Machine
    patch: Patch
    findings: Findings
    gate: Gate | None = None
    convergence: Gate | None = None
    step: MeasuredStep | None = None
    # Why the last two are missing.
    notes: list[str] = []
    # Why there is no pull request; empty when there is one.
    failure: str = ""
