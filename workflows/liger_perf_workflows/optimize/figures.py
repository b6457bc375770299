"""What `optimize` adds to a branch's history. No variant is the branch's code, so none is among it."""

from collections.abc import Iterator

from liger_perf_workflows.judging.calls.timed_shapes import Shapes
from liger_perf_workflows.judging.speed.cells import Metric, key_of
from liger_perf_workflows.judging.speed.figures import Fields, figure_of
from liger_perf_workflows.liger.providers import COMPILED, LIGER, PYTORCH
from liger_perf_workflows.request import Pass
from liger_perf_workflows.search import diagnosis
from liger_perf_workflows.search.records import Profile, SearchRecord


def of_profile(kernel: str, profile: Profile) -> Iterator[Fields]:
    traces, own = profile.traces, {case.identity for case in profile.casebook.script.own}
    # Kernels are ranked at their script's largest shape, whichever regime a job asked for.
    scripts = (trace.case for trace in traces.cases if trace.case.identity in own)
    ranked = max(scripts, key=lambda case: case.main.elements, default=profile.shapes.headline)
    bound = diagnosis.bound(profile.model_copy(update={"shapes": Shapes(regime=[ranked], others=[])}))
    for trace in traces.cases:
        yield figure_of(kernel, LIGER, trace.case, trace.reading) | {
            "forward_limit_us": traces.limit_us(trace.case, Pass.FORWARD),
            "backward_limit_us": traces.limit_us(trace.case, Pass.BACKWARD),
            "bound": bound if key_of(trace.case, Metric.FORWARD) == key_of(ranked, Metric.FORWARD) else None,
        }


def of_pytorch(kernel: str, search_record: SearchRecord) -> Iterator[Fields]:
    if timed := search_record.pytorch_timings:
        readings = {PYTORCH: timed.pytorch, COMPILED: timed.compiled}
        yield from (figure_of(kernel, name, timed.case, its) for name, its in readings.items() if its)
