"""An op that the checkout doesn't have, with a definition that nothing recorded."""

import pytest

from liger_perf_workflows.cases.case import Case, Casebook, Parameter, ScriptCases, TensorSpec
from liger_perf_workflows.cases.definition import OpDefinition, PytorchVersion
from liger_perf_workflows.judging.inquiry import Inquiry
from liger_perf_workflows.judging.verification import weigh
from liger_perf_workflows.lab.experiments import Baseline, Measure
from liger_perf_workflows.liger.paths import kernel_file
from liger_perf_workflows.patch import FileChange, Patch

SPECS = [TensorSpec(shape=shape, dtype="float32", requires_grad=True, quantiles=(-2, 2)) for shape in ((5, 24), (24,))]
CALL = Case(op="GainFunction", args=SPECS, origin="asked", parameters=[Parameter(name=name) for name in "xw"])


def defined_as(function):
    pytorch, casebook = (
        PytorchVersion(functions={CALL.op: function}),
        Casebook(script=ScriptCases(own=[CALL]), tests=[]),
    )
    return OpDefinition(kernel="added", pytorch=pytorch, casebook=casebook)


@pytest.fixture
def patch(lab):
    return Patch(files={kernel_file("added"): FileChange(before=None, after=lab.read(kernel_file("gain")))})


@pytest.mark.parametrize(("function", "verdict"), [("lambda x, w: x * w", "right"), ("lambda x, w: x + w", "wrong")])
def test_it_is_verified_against_its_pytorch_version(lab, patch, function, verdict):
    op = defined_as(function)
    inquiry = Inquiry(lab, patch, {}, baseline=Baseline.PYTORCH, pytorch=op.pytorch)
    inquiry.run(op.kernel, op.casebook.every)
    assert weigh(inquiry.checks).verdict == verdict


def test_it_is_measured_against_its_pytorch_version(lab, patch):
    op = defined_as("lambda x, w: x.repeat(9, 1)[:5] * w")
    asked = Measure(kernel=op.kernel, patch=patch, cases=[CALL], baseline=Baseline.PYTORCH, pytorch=op.pytorch_to_time)
    (measured,) = lab.run(asked).cases
    assert [len(each.launches) for each in (measured.original, measured.control, measured.variant)] == [0, 0, 2]
    assert measured.original.peak_bytes > 9 * 4 * CALL.main.elements
