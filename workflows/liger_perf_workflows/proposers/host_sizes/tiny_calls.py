"""Leaves tiny calls their chunks. Nothing times those, and tests use them to count the turns of a loop."""

from liger_perf_workflows.lab.host_choices import Chosen
from liger_perf_workflows.proposers.host_sizes.formulas import Formula
from liger_perf_workflows.proposers.host_sizes.knobs import Knob

_TINY_CHUNK, _TINY_SIZE = 16, 128


def unless_tiny(formula: Formula, knob: Knob) -> list[str]:
    """The condition that says so. None is needed if the formula spares them, or if the job's own calls are tiny."""
    calls = knob.chosen.values()
    large = [name for name in knob.sizes if all(each.sizes[name] > _TINY_SIZE for each in calls)]
    chunk = min(_TINY_CHUNK, *(each.value for each in calls))
    if formula.value(Chosen(value=chunk, sizes=dict.fromkeys(knob.sizes, _TINY_SIZE))) == chunk:
        return []
    # A model's width is never tiny, as its batch can be.
    widths = [name for name in large if all(its.sizes[name] == case.width for case, its in knob.chosen.items())]
    return [f"{name} > {_TINY_SIZE}" for name in (widths or large)[:1]]
