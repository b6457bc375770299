"""What a kernel was written for has to be checked, or else be its argument."""

from types import SimpleNamespace

import pytest

from liger_perf_runners.child.formulas.analysis import analyze_op
from liger_perf_workflows.create.request import parse_create
from liger_perf_workflows.generator.op_file import op_file
from liger_perf_workflows.lab.formula_experiments import AnalyzeOp

MODULE = """import math
import torch

class Model(torch.nn.Module):
    gain, power = 1.5, 2

    def __init__(self, width=64, rank=16, cap=30.0):
        super().__init__()
        self.weight, self.drop = torch.nn.Parameter(torch.empty(width)), torch.nn.Dropout(0.0)
        self.rank, self.cap, self.is_large, self.step = rank, cap, cap > 40, 500
        self.axes, self.root = (width,), width**0.5
        self.register_buffer('table', torch.ones(width))
        self.reset()

    def reset(self):
        self._fill()

    def _fill(self):
        torch.nn.init.ones_(self.weight)

    def forward(self, {second}, x, **options):
        return {result}

def get_inputs():
    return [torch.randn(16, 64), torch.randn(16, 64)]
"""


@pytest.fixture
def analyzed(tmp_path):
    def analyze(result, second="y"):
        source = MODULE.format(result=result, second=second)
        found = analyze_op(AnalyzeOp(source=source), SimpleNamespace(folder=tmp_path, simulated=True))
        assert found.formula, found.obstacle
        return found.op

    return analyze


def test_an_integer_that_equals_a_size_by_chance_does_not_follow_it(analyzed):
    op = analyzed("x * self.weight * self.rank")
    assert op.constructor_arguments == {"width": "shape[-1]", "rank": "16", "cap": "30.0"}
    assert (op.fixed_in_constructor["rank"], op.fixed_in_forward) == ("16", {"self.rank": "16"})


@pytest.mark.parametrize(
    ("result", "fixed"),
    [
        ("x * self.cap * self.root", {}),
        ("x**self.power * options.get('beta', 1.0)", {"self.power": "2", "options": "{}"}),
        ("torch.nn.functional.layer_norm(x, self.axes)", {"self.axes": "(y.shape[-1],)"}),
        ("x * 1 if abs(self.cap) < 1e-9 else x / self.cap", {"self.cap": "30.0"}),
        ("x * 1 if math.isinf(self.cap) else x / self.cap", {"self.cap": "30.0"}),
        ("x * min(math.sqrt(self.cap), 20)", {"self.cap": "30.0"}),
        ("-x if self.is_large else x * min(1, self.step / 1000)", {"self.is_large": "False", "self.step": "500"}),
        ("x + self.drop(y)", {"self.drop.p": "0.0", "self.drop.inplace": "False"}),
    ],
)
def test_what_decides_more_than_a_constant_is_checked_at_each_call(analyzed, result, fixed):
    assert analyzed(result).fixed_in_forward == fixed


def test_a_float_of_the_class_is_an_argument(analyzed):
    assert [each.access for each in analyzed("x * self.gain").numbers] == ["self.gain"]


@pytest.mark.parametrize(
    "result",
    [
        "(x.float() * x.float().sigmoid()).to(x.dtype)",
        "torch.nn.functional.rms_norm(h := x + y, self.axes, self.weight, 1e-6), h",
    ],
)
def test_casts_that_only_reorder_the_sum_of_gradients_are_no_obstacle(analyzed, result):
    assert analyzed(result).test_shapes


@pytest.mark.parametrize(
    ("words", "base"),
    [
        ("from=torch.nn:MSELoss", "nn.MSELoss"),
        ("from=torch.nn:LayerNorm normalized_shape=768", "nn.LayerNorm"),
        ("from=torch.nn:Softmax", "nn.Softmax"),
        ("from=torch.nn.functional:normalize dim=-1", "nn.Module"),
    ],
)
def test_pytorchs_own_are_taken_as_typed(tmp_path, words, base):
    installed = parse_create(["mine", *words.split()], {}).installed
    found = analyze_op(AnalyzeOp(source=installed), SimpleNamespace(folder=tmp_path, simulated=True))
    assert (found.obstacle, found.op.parts.bases) == ("", base)


@pytest.mark.parametrize(
    ("result", "written"),
    [
        ("(x * self.cap).softmax(-1)", "enable_fp_fusion=False"),
        ("x / x.std(-1, keepdim=True)", "/ (tl.full((1,), n_cols, tl.float32) - 1.0)"),
        ("x * self.table", "assert not table.requires_grad"),
        ("x * y", "with device_context(y.device):"),
    ],
)
def test_the_source_has_its_precautions(tmp_path, result, written):
    source = MODULE.format(result=result, second="y")
    found = analyze_op(AnalyzeOp(source=source), SimpleNamespace(folder=tmp_path, simulated=True))
    assert written in op_file(found.formula, "op", "Op", ["cap"], "def device_context(device): ...")


@pytest.mark.parametrize(
    ("result", "written", "count"),
    [
        ("x + y + self.weight", "save_for_backward", 0),
        ("x * self.weight + y * (1 - self.weight)", "_partial = ", 1),
    ],
)
def test_backward_keeps_and_sums_no_more_than_it_needs(tmp_path, result, written, count):
    source = MODULE.format(result=result, second="y")
    found = analyze_op(AnalyzeOp(source=source), SimpleNamespace(folder=tmp_path, simulated=True))
    assert op_file(found.formula, "op", "Op", []).count(written) == count


@pytest.mark.parametrize("name", ["mask", "output", "pow", "d_x", "x_ptr"])
def test_an_argument_never_takes_a_name_of_the_generated_codes(analyzed, name):
    assert analyzed(f"x * {name}", second=name).tensors[0].name == f"{name}_in"


def test_a_constructor_keeps_the_helpers_of_its_helpers(analyzed):
    assert "def _fill" in analyzed("x * self.weight").parts.constructor
