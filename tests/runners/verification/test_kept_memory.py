"""A call's peak holds its inputs and outputs in any case, so it can't show which of them stay until backward."""

import pytest
import torch

from fixtures.made_up import case
from liger_perf_runners.child.ops.calls import Call
from liger_perf_runners.child.timing.kept_memory import kept_for_backward
from liger_perf_workflows.judging.speed.cells import Finding, Metric, cells_of
from liger_perf_workflows.judging.speed.guardrails import first_breach, price_in_memory
from liger_perf_workflows.lab.experiments import Measure
from liger_perf_workflows.options.kernel_requests import SearchRequest
from liger_perf_workflows.patch import FileChange, Patch
from tests.runners.edits import edit, shapes_of


def measured(lab, saved):
    ((path, change),) = edit(lab, "save_for_backward(x, w)", f"save_for_backward({saved})").files.items()
    after = change.after.replace("x, w = ctx.saved_tensors", "x, w = ctx.saved_tensors[:2]")
    patch = Patch(files={path: FileChange(before=change.before, after=after)})
    return lab.run(Measure(kernel="gain", patch=patch, cases=[shapes_of(lab).headline])).cases


@pytest.mark.parametrize(
    ("saved", "price", "finding"),
    [("x, w, y", 25, Finding.WORSE), ("y, w", 25, Finding.SAME), ("x, w, x[0], x.new_empty(n_rows)", 0, Finding.SAME)],
)
def test_keeping_another_activation_costs_memory_though_the_peak_is_the_same(lab, saved, price, finding):
    (measurement,), request = measured(lab, saved), SearchRequest(kernel="gain")
    assert measurement.variant.peak_bytes == pytest.approx(measurement.original.peak_bytes, rel=1e-3)
    assert ("keeps other tensors" in (first_breach([measurement], request) or "")) == bool(price)
    assert not price or price_in_memory([measurement], request) == price
    assert [each.finding for each in cells_of(measurement, 1) if each.metric is Metric.KEPT] == [finding]


@pytest.mark.parametrize(
    ("op", "kept"),
    [
        (lambda x: x.sin(), {"its own": 0, "input 0": 128}),
        (lambda x: x.softmax(-1), {"its own": 0, "output 0": 128}),
        (lambda x: (x + 1).sin(), {"its own": 128}),
        (lambda x: x.sin().sum(-1), {}),
        (lambda x: x.sin().sum(), {}),
    ],
)
def test_a_layer_counts_what_it_keeps_and_a_loss_does_not(op, kept):
    assert kept_for_backward(case(4, 8), Call(op, [torch.ones(4, 8, requires_grad=True)], [], [])) == kept
