import ast

import pytest
import torch
from triton.compiler.errors import UnsupportedLanguageConstruct

from liger_perf_runners.child.toolchain.failures import cause_of, describe
from liger_perf_workflows.lab.experiments import Cause


@pytest.mark.parametrize(
    ("message", "described"),
    [
        ("too wide\n\nTry fewer columns.", "RuntimeError: too wide"),
        (
            "backend raised:\nAssertionError: no output\n\nSet a flag.",
            "RuntimeError: backend raised: AssertionError: no output",
        ),
        ("CompilationError: at 2:4:\n  x = y\n  ^\nno `y`\n\nSet a flag.", "RuntimeError: no `y`"),
        (f"{'long ' * 40}cause. See https://{'x' * 200}", f"RuntimeError: {'long ' * 40}cause."),
        ("x" * 301, f"RuntimeError: {'x' * 300}…"),
        ("", "RuntimeError: it gives no reason"),
    ],
)
def test_an_error_becomes_one_line_that_holds_its_cause(message, described):
    assert describe(RuntimeError(message)) == described


def test_an_error_with_no_message_quotes_the_line_that_raised_it():
    with pytest.raises(NotImplementedError) as caught:
        raise NotImplementedError
    assert describe(caught.value) == "NotImplementedError: `raise NotImplementedError`"


def test_each_kind_of_compile_error_gives_its_cause_and_not_its_source():
    error = UnsupportedLanguageConstruct("def kernel():\n    break", ast.parse("pass").body[0], "no Break")
    assert describe(error) == "UnsupportedLanguageConstruct: no Break"


def test_a_kernel_that_pytorch_has_only_for_a_gpu_is_the_dry_runs_lack(monkeypatch):
    half = torch.ones(2, 2, dtype=torch.float16)
    with pytest.raises(NotImplementedError) as caught:
        torch.addmm(half.float(), half, half, out_dtype=torch.float32)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    assert [cause_of(caught.value, device) for device in ("cpu", "cuda")] == [Cause.NOT_INTERPRETED, Cause.RAISED]
