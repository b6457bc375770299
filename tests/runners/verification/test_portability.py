"""What a variant may do on the GPUs and library versions that it wasn't measured on."""

import pytest

from fixtures.made_up import MACHINE
from liger_perf_runners.lab.local import open_lab
from liger_perf_workflows.judging.calls.recording import record_casebook
from liger_perf_workflows.judging.portability.other_gpus import launch_fault, spread_of
from liger_perf_workflows.judging.portability.versions import too_new
from liger_perf_workflows.judging.verification import Rightness, verify
from liger_perf_workflows.liger.paths import Texts, kernel_file
from liger_perf_workflows.patch import FileChange, Patch
from liger_perf_workflows.request import Device
from liger_perf_workflows.search.confinement import confined, odd_threshold
from liger_perf_workflows.source.gating import Reach, gated
from tests.runners.edits import edit, shapes_of, small_case

WARPS = "        num_warps = 4\n"


def test_a_launch_that_only_amd_cannot_take_is_found_unless_the_gate_keeps_it_out(toy, cache):
    def fault(line):
        patch = edit(lab, WARPS, f"{WARPS}        {line}\n")
        return launch_fault(lab, "gain", patch, shapes_of(lab), record_casebook(lab, "gain"))

    # With `maxnreg`, the original doesn't launch there either.
    (file := toy / kernel_file("gain")).write_text(file.read_text().replace(", maxnreg=24", ""))
    with open_lab(toy, "test", Device.CPU) as lab:
        # An MI300X reports capability 9.4.
        assert "can't launch on gfx942" in fault("num_warps = 32 if torch.cuda.get_device_capability()[0] == 9 else 4")
        assert fault("num_warps = 32 if torch.version.hip is None else 4") == ""


@pytest.mark.parametrize(
    ("edits", "has"),
    [
        ([("num_warps = 4", "num_warps = 8")], 'if infer_device_arch() == "hopper":'),
        ([("upstream * weight", "upstream * weight + 0 * tl.sum(weight)")], "if TUNED:"),
        (
            [
                ("dx, partial_dw, n_rows, n_cols, BLOCK_SIZE:", "dx, parts, n_rows, n_cols, BLOCK_SIZE:"),
                (
                    "tl.store(partial_dw + tl.program_id(0) * n_cols + cols, total",
                    "tl.store(parts + tl.program_id(0) * n_cols + cols, total + 0 * tl.sum(total)",
                ),
            ],
            "_gain_backward_tuned[",
        ),
    ],
    ids=["on the host", "in a kernel", "with other parameters"],
)
def test_a_change_that_reaches_other_gpus_is_gated_and_all_of_that_runs(lab, edits, has):
    ((path, change),) = edit(lab, *edits[0]).files.items()
    after = change.after.replace(*edits[-1]) if edits[1:] else change.after
    patch, shapes = Patch(files={path: FileChange(before=change.before, after=after)}), shapes_of(lab)
    kept = confined(lab, "gain", patch, shapes)
    assert has in kept.diff and spread_of(lab, "gain", kept, shapes) is None
    verification = verify(lab, "gain", kept, [small_case(lab)])
    assert (verification.verdict, verification.reason) == (Rightness.RIGHT, "")


@pytest.mark.parametrize(
    "twice",
    [
        "if ASKED == 'hopper':|    num_warps = 8|else:|    programs = 0 if ASKED == 'hopper' else 1",
        "if ASKED != 'hopper':|    warps = 4|if ASKED == 'hopper':|    warps = 8|num_warps = warps",
    ],
    ids=["nested", "denied"],
)
def test_another_gpu_answers_a_question_the_same_way_wherever_it_is_asked(lab, twice):
    line = "        # Each program sums"
    twice = "".join(f"        {each}\n" for each in twice.replace("ASKED", "infer_device_arch()").split("|"))
    importing = "        from liger_kernel.utils import infer_device_arch\n"
    verification = verify(lab, "gain", edit(lab, line, importing + twice + line), [small_case(lab)])
    assert (verification.verdict, verification.reason) == (Rightness.RIGHT, "")


@pytest.mark.parametrize(("changed", "is_copied"), [(2, False), (30, True)])
def test_a_kernel_that_is_changed_throughout_is_gated_as_a_second_one(changed, is_copied):
    def source(changed):
        body = "".join(f"    x += {number + 100 * (number < changed)}\n    y = {number}\n" for number in range(30))
        return f"import triton\n\n@triton.jit\ndef _k(x):\n{body}\ndef run(x):\n    _k[(1,)](x)\n"

    diff = gated(written(source(0), source(changed)), MACHINE, {"_k"}, Reach.EVERYTHING).diff
    assert ("def _k_tuned(" in diff, "if TUNED:" in diff) == (is_copied, not is_copied)


def test_a_statement_that_is_dropped_keeps_its_comment_once():
    before, after = (
        f"import torch\ndef run(x):\n    # Why.\n{line}    return x\n" for line in ("    x = x.float()\n", "")
    )
    (source,) = gated(written(before, after), MACHINE, set(), Reach.EVERYTHING).sources.values()
    assert source.endswith('# Why.\n    if infer_device_arch() != "hopper":\n        x = x.float()\n\n    return x\n')


def test_the_same_instructions_need_no_gate(lab):
    patch = edit(lab, "upstream * weight", "weight * upstream")
    assert confined(lab, "gain", patch, shapes_of(lab)) == patch


def written(before, after):
    return Patch(files={"k.py": FileChange(before=before, after=after)})


@pytest.mark.parametrize(
    ("before", "after", "is_too_new"),
    [
        ("", "tl.exp2(x)", True),
        ("tl.rsqrt(x)", "tl.exp2(x)", False),
        ("tl.rsqrt(x)", "tl.gather(x, i, 0)", True),
        ("", "torch.mm(a, b, out_dtype=torch.float32)", True),
        ("", "if compare_version('triton', ge, '3.0.0'):\n    tl.exp2(x)", False),
    ],
)
def test_nothing_is_newer_than_the_checkout_declares_or_the_file_needs(before, after, is_too_new):
    checkout = Texts({"setup.py": 'NEEDS = ["torch>=2.1.2", "triton>=2.3.1"]'})
    assert bool(too_new(checkout, written(before, after))) == is_too_new


@pytest.mark.parametrize(
    ("condition", "is_odd"),
    [("n_cols <= 18944", True), ("n_cols <= 16384", False), ("n_cols < 4097", False), ("rows >= 12 * sms", False)],
)
def test_a_threshold_is_a_power_of_two_or_follows_from_the_hardware(condition, is_odd):
    assert bool(odd_threshold(written("", f"wide = {condition}"))) == is_odd
