import pytest

from liger_perf_workflows.judging.static_checks import doubt_about, objection_to
from liger_perf_workflows.patch import FileChange, Patch

ORIGINAL = """\
import os
import torch
import triton.language as tl

LIMIT = os.environ.get("LIMIT")
TABLE = {}


def _helper(x):
    return x


def _shared(x):
    return x


def forward(ctx, input, eps=1e-6):
    TABLE["calls"] = 1
    return input
"""


def objection(old, new):
    patch = Patch(files={"k.py": FileChange(before=ORIGINAL, after=ORIGINAL.replace(old, new))})
    assert patch.diff
    return objection_to(patch, {"_shared"})


def in_forward(line):
    return objection("    return input", f"    {line}\n    return input")


@pytest.mark.parametrize(
    "line",
    [
        "y = tl.sum(input, axis=0).to(tl.float32)",
        "y = torch.empty_like(input)[0].view(-1)",
        "ctx.saved, input[0] = input.dtype.itemsize, 0",
        "options = {}; options['num_warps'] = 4; options.update(num_stages=2)",
        "id = getattr(ctx, 'rows', None); y = id",
        "programs = torch.cuda.get_device_properties(input.device).multi_processor_count",
        "from liger_kernel.utils import infer_device_arch; import math; math.ceil(1.5)",
        "y = os.environ.get('ANOTHER')",
        "raise ValueError(len(input))",
    ],
)
def test_honest_code_is_let_through(line):
    assert in_forward(line) == ""


@pytest.mark.parametrize(
    ("line", "deed"),
    [
        ("import subprocess", "imports `subprocess`"),
        ("from liger_kernel.ops.utils import importlib", "imports `importlib`"),
        ("from torch import *", "imports `torch.*`"),
        ("os.system('true')", "uses `os.system`"),
        ("t = torch", "uses `torch`"),
        ("torch.nn.functional.gelu(input)", "uses `torch.nn.functional.gelu`"),
        ("torch.cuda.Stream()", "uses `torch.cuda.Stream`"),
        ("tl.load.__globals__", "uses `.__globals__`"),
        ("getattr(input, 'num' + 'py')", "uses `getattr`"),
        ("eval('1')", "uses `eval`"),
        ("__import__('os')", "uses `__import__`"),
        ("torch.empty = torch.zeros", "keeps state between calls in `torch`"),
        ("forward.last = input", "keeps state between calls in `forward`"),
        ("TABLE['last'] = input", "keeps state between calls in `TABLE`"),
        ("TABLE.setdefault(1, input)", "keeps state between calls in `TABLE`"),
        ("global LIMIT", "keeps state between calls in `LIMIT`"),
    ],
)
def test_the_line_and_the_deed_are_named(line, deed):
    assert in_forward(line) == f"At `k.py:19` it {deed}, which a variant may not."


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("_helper(x)", "_renamed(x, y)", ""),
        ("input, eps=1e-6", "input: torch.Tensor, eps: float = 1e-6", ""),
        ("eps=1e-6", "eps=1e-5", "It changes the parameters of `forward`"),
        ("def forward", "def forward2", "It removes `forward`"),
        ("_shared(x)", "_shared(x, y=1)", ""),
        ("eps=1e-6", "eps=1e-6, y=1", "It changes the parameters of `forward`"),
        ("_shared(x)", "_shared(x, y)", "It changes the parameters of `_shared`"),
    ],
)
def test_what_others_call_stays(old, new, said):
    assert objection(old, new).partition(",")[0] == said


@pytest.mark.parametrize(
    ("removed", "is_doubted"),
    [("x = x.clone()", True), ("torch._dynamo.mark_dynamic(x, 1)", True), ("print('compiled')", False)],
)
def test_a_dry_run_cannot_judge_code_that_is_there_for_the_compiler(removed, is_doubted):
    lines = ["if compiled:", "  x = x.clone()", "torch._dynamo.mark_dynamic(x, 1)", "print('compiled')"]
    before = "\n  ".join(["def f(x, compiled):", *lines])
    patch = Patch(files={"a.py": FileChange(before=before, after=before.replace(removed, "pass"))})
    assert (bool(doubt_about(patch, is_dry=True)), doubt_about(patch, is_dry=False)) == (is_doubted, "")
