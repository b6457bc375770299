"""What a workflow can ask of a lab about an op that is given in PyTorch."""

import re

from liger_perf_workflows.cases.definition import PytorchVersion
from liger_perf_workflows.cases.formula import Formula
from liger_perf_workflows.cases.module_op import ModuleOp
from liger_perf_workflows.lab.experiments import Experiment
from liger_perf_workflows.lab.machine import Ceilings
from liger_perf_workflows.record import Record

NAMES_A_WIDTH = re.compile(r"\w*(size|dim|features|channels|shape)|d_model|d")


class Installed(Record):
    """A class or a function, with the arguments and sizes that it was asked for."""

    module: str
    name: str
    arguments: dict[str, bool | int | float | str | None]
    width: int


class OpAnalysis(Record):
    op: ModuleOp
    formula: Formula | None = None
    # Without a formula: what stands in the generator's way.
    obstacle: str = ""
    # Those of the known ops that compute the same.
    equals: list[str] = []
    ceilings: Ceilings | None = None


class AnalyzeOp(Experiment[OpAnalysis]):
    """It runs the source, so the lab must be one for untrusted code."""

    result = OpAnalysis
    # In KernelBench's form.
    source: str | Installed
    known: PytorchVersion = PytorchVersion()
    with_ceilings: bool = False
