import pytest

from fixtures.made_up import FILE, MACHINE
from liger_perf_workflows.patch import FileChange, Patch
from liger_perf_workflows.source.gating import Reach, gated
from liger_perf_workflows.source.other_gpus_code import is_wholly_gated

SOURCE = """import triton

@triton.jit
def _k(x):
    x += 1

def run(x):
    size = x.shape[0]
    x = x / 2
    _k[(size,)](x)
"""
ON_HOPPER = '    if size == 8 and infer_device_arch() == "hopper":\n        size = 64\n    x = x'


def edited(*edits):
    after = SOURCE
    for old, new in edits:
        after = after.replace(old, new)
    return Patch(files={FILE: FileChange(before=SOURCE, after=after)})


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ([("    x = x", ON_HOPPER)], True),
        ([("    x = x", ON_HOPPER), ("x = x / 2", "x /= 2")], False),
        ([("    x = x", ON_HOPPER), ("(size,)](x)\n", "(size,)](x)\n    del x\n")], False),
        ([("    x = x", ON_HOPPER.replace(" and ", " or "))], False),
        ([("    x = x", ON_HOPPER.replace("hopper", "ampere"))], False),
    ],
)
def test_any_line_outside_the_check_for_this_gpu_reaches_others(edits, expected):
    assert is_wholly_gated(edited(*edits), MACHINE) is expected


@pytest.mark.parametrize("machine", [MACHINE, MACHINE.model_copy(update={"liger_arch": None})], ids=["name", "number"])
@pytest.mark.parametrize("in_the_kernel", [("x += 1", "x += 2"), ("_k(x):\n    x", "_k(y):\n    y")])
def test_a_gate_holds_all_of_a_diff_unless_it_leaves_out_the_host(machine, in_the_kernel):
    patch = edited(in_the_kernel, ("    x = x / 2\n", ""))
    found = [is_wholly_gated(gated(patch, machine, {"_k"}, its), machine) for its in (Reach.EVERYTHING, Reach.KERNELS)]
    assert found == [True, False]
