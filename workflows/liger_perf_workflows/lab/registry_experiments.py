"""What a lab can be asked about the entries of the backend's registry."""

from typing import Any

from liger_perf_backend.registry import Shape
from liger_perf_workflows.cases.model import Training
from liger_perf_workflows.lab.experiments import Experiment
from liger_perf_workflows.lab.model_experiments import ModelExperiment
from liger_perf_workflows.record import Record

# A record of the registry, as it is stored.
Sealed = dict[str, Any]


class Calls(Record):
    # Each with its entry's digest.
    shapes: list[tuple[str, Shape]]


class FindCalls(ModelExperiment[Calls]):
    """Where the entries' ops are in a model's training step."""

    result = Calls
    training: Training
    entries: list[Sealed]


class Measured(Record):
    measurement: Sealed


class MeasureEntry(Experiment[Measured]):
    """It refuses an entry that doesn't give its definition's results on this call."""

    result = Measured
    is_interpreted = True
    entry: Sealed
    shape: Shape
