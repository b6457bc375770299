"""Each rule on small kernels: where it applies the results stay the same, and where it would break them it doesn't."""

import dataclasses
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from liger_perf_workflows.proposers.rewrites.catalog import RULES
from liger_perf_workflows.proposers.rewrites.project import Project
from tests.rewrites import child
from tests.rewrites.checkouts import FILE, changed, found, rewritten, sample

# Over every threshold of the rules' own settings, and no multiple of a tile.
WIDE = 17000
IN_PLACE = ("out = torch.zeros_like(g)", "out = g")
TAKING_TURNS = ("range(me * share, min((me + 1) * share, count))", "range(me, count, tl.num_programs(0))")
MOVING_POINTER = (
    *("    for line in", "    if length > 1:\n        g_ptr += me * share * length\n    for line in"),
    *("g_ptr + line * length + lanes, mask=inside, other=0.0)", "g_ptr + lanes, inside, 0.0)\n        g_ptr += length"),
)
TWO_SUMS = ("result = 0.5 * scaled", "result = 0.5 * scaled - tl.sum(x) / length")
ROW_SUM = ("damp(value) + tl.exp(1 - value)", "value - tl.sum(value, axis=0) / length")
OTHER_BACKEND = ("measure(x, skip)\n        ctx", 'measure(x, skip, "torch")\n        ctx')
MODULE_CONSTANTS = ("def run", "WARPS, WIDEST = 4, 32768\n\n\ndef run", "LANES=lanes", "LANES=WIDEST, num_warps=WARPS")
BY_A_PARAMETER = (TAKING_TURNS[0], "range(me, count, share)", "triton.cdiv(count, programs)", "programs")
ADDS_TO_OUT = (
    "        # The weight's",
    "        result += tl.load(out_ptr + line * pitch + lanes, inside)\n        # The weight's",
)
SCALED_IN_BACKWARD = (
    "        return scaled(slope, upstream), None",
    "        if torch.equal(upstream, torch.tensor(1.0)):\n            return slope, None\n"
    "        return slope * upstream, None",
)
FP32_PARTIALS = ("torch.empty(programs, length)", "torch.empty(programs, length, dtype=torch.float32)")
ON_ITS_DEVICE = ("    project[grid](", "    with torch.device(g.device):\n      project[grid](")
TWO_TOTALS = (
    *("total_ptr, length", "total_ptr, squares_ptr, length", "y, total, width", "y, total, squares, width"),
    *(".to(narrow))\n", ".to(narrow))\n        tl.atomic_add(squares_ptr + first % 2, tl.sum(x * x))\n"),
    *(
        "torch.zeros(1, dtype=gains.dtype)\n",
        "torch.zeros(3, dtype=gains.dtype)\n    squares = torch.zeros(3, dtype=x.dtype)\n",
    ),
    *("[y, total]", "[y, total, squares]", "forward(", "backward("),
)
BY_KEYWORD = "squares_ptr=squares, length=width, parts=len(gains)"
GUARDED = ("    amplify[", "    with torch.device(x.device):\n        amplify[")
LEAN = ("summed-buffer", "needless-copy", "scale-in-place")

APPLIES = [
    (["column-tiles"], sample("activation"), [WIDE, 70]),
    (["column-tiles"], sample("activation", "y = torch.empty_like(x)", "y = x"), [WIDE]),
    (["column-tiles"], sample("activation", "return [x, y]", "return [y, torch.tensor(lanes)]"), [WIDE]),
    (["column-tiles"], sample("activation", *MODULE_CONSTANTS), [WIDE, 70]),
    (["column-tiles"], sample("activation", "LANES=lanes", "LANES=triton.next_power_of_2(width)"), [WIDE]),
    (
        ["column-tiles"],
        sample("activation", "lanes < length", "length > lanes", "damp(value) +", "value.abs() +"),
        [70],
    ),
    (["exp2"], sample("activation"), [70]),
    (["exp2"], sample("activation", "tl.exp(1 - value)", "tl.exp(  # inside a call\n        1 - value\n    )"), [70]),
    (["two-passes"], sample("norm", "tl.sum(scaled * x, axis=0)", "(scaled * x).sum(axis=0)"), [WIDE]),
    (["two-passes"], sample("norm", "min((me + 1) * share, count)", "min(count, (me + 1) * share)"), [WIDE]),
    (["needless-fills", "rows-in-flight"], sample("norm", *BY_A_PARAMETER), [70]),
    (["rows-in-flight"], sample("norm", *ADDS_TO_OUT, "range(me", "range(  # inside a call\n        me"), [70]),
    (["live-ranges"], sample("norm", "running += g", "running = running + g"), [70]),
    (
        ["scale-by-number", "scale-in-place"],
        sample("loss", *SCALED_IN_BACKWARD, "torch.equal(factor", "is_one(factor"),
        [700],
    ),
    (["scale-in-place"], sample("loss", "backward(slope)", "backward(slope.detach())"), [700]),
    (["summed-buffer"], sample("loss", "zeros((rows, width),", "zeros(rows, width,"), [700]),
    (["summed-buffer"], sample("loss", "zeros((rows, width),", "zeros_like(x,"), [700]),
    (["two-passes"], sample("activation", *ROW_SUM), [WIDE]),
    (["two-passes"], sample("norm"), [WIDE, 70]),
    (["two-passes"], sample("norm", *IN_PLACE, *TAKING_TURNS, *TWO_SUMS), [WIDE]),
    (["live-ranges", "two-passes"], sample("norm", *MOVING_POINTER), [WIDE]),
    (["live-ranges"], sample("norm"), [70]),
    (["live-ranges"], sample("norm", "running += g * x", "term = g * x\n        running += term"), [70]),
    (["live-ranges", "two-passes"], sample("norm"), [WIDE]),
    (["rows-in-flight"], sample("norm", *IN_PLACE), [70]),
    (["tiles-in-flight"], sample("loss"), [700]),
    (["scale-by-number", "scale-in-place"], sample("loss"), [700]),
    (["scale-in-place", "scale-by-number"], sample("loss"), [700]),
    (["needless-fills"], sample("norm"), [70]),
    (["needless-fills"], sample("norm", *TAKING_TURNS), [70]),
    (["cache-hints"], sample("norm"), [70]),
    (["scalar-lookups"], sample("segments"), [8192, 6000, 12]),
    (["native-atomics"], sample("segments"), [12]),
    (["native-atomics"], sample("segments", *TWO_TOTALS), [12]),
    (["native-atomics"], sample("segments", *TWO_TOTALS, "squares, width, len(gains)", BY_KEYWORD), [12]),
    (["native-atomics"], sample("segments", *TWO_TOTALS, "randn(4)", "randn(4).double()", ".to(narrow)", ""), [12]),
    (["native-atomics"], sample("segments", *TWO_TOTALS, "zeros(3, dtype=x", "zeros(5, dtype=x"), [12]),
    (["native-atomics"], sample("segments", *TWO_TOTALS, *GUARDED), [12]),
    (["partial-sums"], sample("norm", *FP32_PARTIALS), [70, 1]),
    (["partial-sums"], sample("norm", *FP32_PARTIALS, "programs = 3", "programs = 300", *ON_ITS_DEVICE), [20]),
    (["partial-sums"], sample("norm", *FP32_PARTIALS, "partial.sum(0)", "torch.sum(partial, dim=0).to(w.dtype)"), [70]),
    (["two-passes", "partial-sums"], sample("norm", *FP32_PARTIALS), [WIDE]),
    *(([rule], sample(name), [700]) for rule in LEAN for name in ("loss", "dispatched")),
    (LEAN, sample("loss"), [700]),
    (LEAN, sample("dispatched"), [700]),
    (LEAN[::-1], sample("dispatched"), [700]),
    (LEAN, sample("dispatched", *OTHER_BACKEND), [700]),
]

# For each rule: a sample to which it applies, and edits that each take away one precondition.
REFUSES = {
    ("column-tiles", "activation"): {
        "a reduction": ROW_SUM,
        "a scan": ("damp(value) +", "tl.cumsum(value, 0) +"),
        "a reduction in a helper": ("return value *", "return tl.max(value) *"),
        "a neighbour's column": ("src + line * pitch + lanes", "src + line * pitch + (lanes + 1) % length"),
        "the block's size as a number": ("1 - value", "LANES - value"),
        "an unmasked store": (", mask=inside)", ")"),
        "a second grid axis": ("[(rows,)]", "[(rows, 2)]"),
        "an autotuner": ("@triton.jit\ndef bump", "@triton.autotune([], [])\n@triton.jit\ndef bump"),
        "a scalar that each tile would add": ("    # A bell", "    tl.atomic_add(dst, 1.0)\n    # A bell"),
    },
    ("two-passes", "norm"): {
        "a sum of what a sum gave": ("tl.sum(scaled * x, axis=0)", "tl.sum(x * (x - tl.sum(x)), axis=0)"),
        "a maximum": ("tl.sum(scaled", "tl.max(scaled"),
        "a branch on the sum": ("        running +=", "        if tl.sum(g) > 0:\n            running +="),
        "rows that programs share": ("range(me * share,", "range(0,"),
        "a sum outside the row loop too": ("lanes, running,", "lanes, running - tl.sum(weight),"),
    },
    ("live-ranges", "norm"): {
        "an accumulator that needs the sum": ("running += g * x", "running += result"),
        "a term that is loaded late": (
            "running += g * x",
            "term = tl.load(w_ptr + lanes, inside)\n        running += term",
        ),
        "a term that takes an input's name": ("running += g * x", "x = g * g\n        running += x"),
        "an accumulator that the sum needs": ("tl.sum(scaled * x", "tl.sum(running * x"),
        "an input that changes on the way": (
            "        # The weight's",
            "        g = g + result\n        # The weight's",
        ),
    },
    ("rows-in-flight", "norm"): {
        "a read of the previous row's result": ("x_ptr + line * length", "out_ptr + (line - 1) * pitch"),
        **{
            f"a sum into a row that is {how}": (*ADDS_TO_OUT, "out_ptr + line * pitch", f"out_ptr + {row} * pitch")
            for how, row in {"looked up": "tl.load(w_ptr + line)", "shared": "line // 2"}.items()
        },
        "a store that every row makes": ("out_ptr + line * pitch + lanes", "out_ptr + lanes"),
    },
    ("needless-fills", "norm"): {
        "a store in a branch": ("        tl.store(out_ptr", "        if line > 0:\n            tl.store(out_ptr"),
        "too few rows for each program": ("triton.cdiv(count, programs)", "count // programs"),
        "fewer columns than the tensor has": ("        length,\n", "        length - 1,\n"),
        "a larger tensor": ("torch.zeros_like(g)", "torch.zeros(count + 1, length)"),
        "a pointer that a branch moves": ("    weight =", "    if me:\n        out_ptr += 1\n    weight ="),
        "another stride": ("out.stride(0)", "0"),
        "an atomic": ("tl.store(out_ptr", "tl.atomic_add(out_ptr"),
        "an early return in the kernel": ("    weight =", "    if me == 1:\n        return\n    weight ="),
        "the same on one line": ("    weight =", "    if me == 1: return\n    weight ="),
        "turns of another length than the grid's": BY_A_PARAMETER[:2],
        "an early return of the zeros": ("    grid =", "    if count < 2:\n        return [out]\n    grid ="),
    },
    ("partial-sums", "fp32 partials"): {
        "a sum along the rows": ("partial.sum(0)", "partial.sum(1)"),
        "a sum that keeps its axis": ("partial.sum(0)", "partial.sum(0, keepdim=True)"),
        "a view that isn't contiguous": ("partial.sum(0)", "partial.T.sum(0)"),
        "a buffer of another dtype": ("length, dtype=torch.float32", "length, dtype=torch.float64"),
        "a row for each row of the input": ("programs = 3", "programs = count"),
        "a great many rows": ("programs = 3", "programs = 65536"),
        "axes behind a star": ("torch.empty(programs, length,", "torch.empty(programs, *w.shape,"),
        "a transpose in place": ("    return [out,", "    partial.t_()\n    return [out,"),
        "another variable of that name": ("partial.sum(0)", "[partial.sum(0) for partial in (g, x)]"),
        "a helper's name that is taken": ("def run", "def _sum_partials():\n    pass\n\n\ndef run"),
        "a guard in a variable": ("    project[grid](", "    with guard:\n      project[grid]("),
        "a guard whose tensor is deleted": (*ON_ITS_DEVICE, "    return [out,", "    del g\n    return [out,"),
        "a third axis": ("torch.empty(programs, length,", "torch.empty(programs, 1, length,"),
        "a device that is named differently by then": (
            *ON_ITS_DEVICE,
            "    return [out,",
            "    g = None\n    return [out,",
        ),
    },
    ("cache-hints", "norm"): {
        "hints of the author's": ("w_ptr + lanes, mask=inside", 'w_ptr + lanes, cache_modifier=".ca", mask=inside'),
        "nothing that is read again": ("tl.load(w_ptr + lanes, mask=inside, other=0.0)", "2.0"),
    },
    ("scalar-lookups", "segments"): {
        "a sum over the lanes past the end": ("tl.sum(x)", "tl.sum(gain)"),
        "columns that don't start with the tile": ("lanes // each", "(lanes + 1) // each"),
        "a length that the host doesn't know": ("length // parts", "tl.load(gains).to(tl.int32)"),
        "an index that needs the lane too": ("gains + part,", "gains + part + lanes % 2,"),
    },
    ("native-atomics", "segments"): {
        "a result that is used": ("        tl.atomic_add(", "        ticket = tl.atomic_add("),
        "a total that is read": ("x * gain", "x * gain + tl.load(total_ptr)"),
        "an ordering of the author's": (".to(narrow))", '.to(narrow), sem="release")'),
    },
    ("summed-buffer", "loss"): {
        "sums along one axis": ("terms.sum()", "terms.sum(0)"),
        "another use": ("terms.sum()", "terms.sum() + terms.max()"),
        "a stride that serves another pointer too": ("src += line * src_pitch", "src += line * terms_pitch"),
        "a width that is taken from it": ("skip, width, STEP", "skip, terms.shape[1], STEP"),
        "a buffer that the kernel reads": ("gap * gap,", "gap * gap + tl.load(terms),"),
        "a buffer that isn't zero in skipped rows": ("torch.zeros((", "torch.ones(("),
    },
    ("summed-buffer", "dispatched"): {
        "a caller that wants every term": ("return terms.sum(), work", "return terms.mean(), work"),
        "a backend with no modes": (', modes=("default",)', ""),
    },
    ("needless-copy", "loss"): {
        "rows that keep the copy's values": ("            tl.store(slope + lanes, 0.0, mask=lanes < length)\n", ""),
        "a copy that takes the original's name": ("work", "x"),
        "a change to the copy": ("    distance[", "    work += 1\n    distance["),
        "a change to the original": ("    distance[", "    x.zero_()\n    distance["),
        "a read of what was written": ("2 * gap, mask=inside)\n", "2 * gap, mask=inside)\n    tl.load(src)\n"),
    },
    ("needless-copy", "dispatched"): {
        "a caller that reads its own copy": ("terms, work = dispatch", "terms, _ = dispatch"),
    },
    ("scale-in-place", "loss"): {
        "a saved input": ("save_for_backward(slope)", "save_for_backward(x)"),
        "a saved input by another name": ("work = x.clone()", "work = x"),
        "a list that grows": ("ctx.save_for_backward(slope)", "its = []; its.append(x); ctx.save_for_backward(*its)"),
        "a second use in the result": ("return gradient * factor", "return gradient * factor, gradient"),
        "a saved output": ("        return loss\n", "        return loss, slope\n"),
        "a product that may broadcast": ("        return gradient\n", "        return gradient.clone()\n"),
    },
    ("scale-by-number", "loss"): {
        "no wait for the GPU so far": ("torch.equal(factor, torch.tensor(1.0))", "factor is None"),
        "a use that needs a tensor": ("gradient * factor", "gradient * factor.float()"),
    },
    ("tiles-in-flight", "loss"): {
        "a read of the previous tile's result": ("tl.load(src + lanes,", "tl.load(slope + lanes - STEP,"),
    },
    ("exp2", "activation"): {
        "a name that is taken": ("def run", "_LOG2_E = 3\n\n\ndef run"),
    },
}


def pool(interpret):
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), child.start, (interpret,))


@pytest.fixture(scope="module")
def interpret():
    with pool(interpret=True) as process:
        yield lambda files, width, rows=5: process.submit(child.results, files, rows, width).result()


@pytest.fixture(scope="module")
def compile_for_h100():
    with pool(interpret=False) as process:
        yield lambda files, width: process.submit(child.compiled, files, 16, width).result()


def test_every_rule_is_tested_both_ways():
    names = {rule.name for rule in RULES}
    assert {rule for rules, _, _ in APPLIES for rule in rules} == names == {rule for rule, _ in REFUSES}


@pytest.mark.parametrize(("rules", "files", "widths"), APPLIES, ids=["+".join(each[0]) for each in APPLIES])
def test_a_rewrite_keeps_the_results_and_the_comments(interpret, rules, files, widths):
    new = rewritten(files, *rules)
    assert new != files
    for path, source in files.items():
        assert all(comment in new[path] for comment in re.findall(r"# .*", source))
    assert not any(found(new, rule) for rule in rules)
    for width in widths:
        for before, after in zip(interpret(files, width)[0], interpret(new, width)[0], strict=True):
            assert before.dtype == after.dtype
            np.testing.assert_allclose(after, before, rtol=0, atol=2e-6 * np.abs(before).max(), equal_nan=False)


@pytest.mark.parametrize(
    ("rule", "name", "edit"),
    [pytest.param(*key, edit, id=f"{key[0]}: {why}") for key, edits in REFUSES.items() for why, edit in edits.items()],
)
def test_a_rule_refuses(rule, name, edit):
    start = ("norm", *FP32_PARTIALS) if name == "fp32 partials" else (name,)
    assert found(sample(*start), rule)
    assert not found(sample(*start, *edit), rule)


@pytest.mark.parametrize("edit", [(), GUARDED])
def test_gradients_of_one_length_share_a_fill_and_a_cast(edit):
    source = rewritten(sample("segments", *TWO_TOTALS, *edit), "native-atomics")[FILE]
    assert source.count("torch.zeros(") == 1
    assert "\n    total, squares = sums.to(sum_dtype).unbind()" in source


@pytest.mark.parametrize(
    "edit",
    [
        ("zeros(3,", "zeros(size,", "def backward(x, gains", "def backward(x, gains, size=3"),
        ("zeros(3,", "zeros(size,", "    y =", "    size = (3,)\n    y ="),
        ("zeros(3,", "zeros(*size,", "    y =", "    size = (3,)\n    y ="),
        ("dtype=x.dtype)", "dtype=x.dtype, **options)"),
        ("backward(", "forward("),
        ("total, squares]", "total / squares]"),
        ("def backward", '@torch.library.custom_op("a::b", mutates_args=())\ndef backward'),
    ],
)
def test_other_sums_keep_their_own_buffers(edit):
    source = rewritten(sample("segments", *TWO_TOTALS, *edit), "native-atomics")[FILE]
    assert (source.count("torch.zeros("), source.count("torch.float32 if")) == (2, 2)


@pytest.mark.parametrize("change", ["gains = gains.double()", "del gains"])
def test_a_sum_stays_narrow_where_its_dtype_has_no_name_after_the_launch(change):
    files = sample("segments", "    step =", f"    {change}\n    step =")
    assert "torch.zeros(1, dtype=gains.dtype)" in rewritten(files, "native-atomics")[FILE]


def test_the_launch_that_adds_partial_sums_is_on_the_same_device():
    source = rewritten(sample("norm", *FP32_PARTIALS, *ON_ITS_DEVICE), "partial-sums")[FILE]
    assert "    with torch.device(g.device):\n        return [out, _sum_partials(partial, torch.float32)]" in source


def test_integers_are_still_summed_as_integers(interpret):
    integers = ("torch.rand(rows, width), torch.randn(4)", "torch.full((rows, width), 2**24 + 1), torch.arange(4)")
    files = rewritten(sample("segments", *integers, ".to(narrow)", ""), "native-atomics")
    assert interpret(files, 4, rows=1)[0][1].tolist() == [4 * (2**24 + 1)]


def test_a_rule_that_fails_is_left_out_with_a_warning(caplog):
    broken = dataclasses.replace(RULES[0], find=lambda project: (project.kernels[9] for _ in "once"))
    assert broken.rewrites(Project.of("sample", sample("loss"))) == []
    assert "`summed-buffer` is left out: it failed with IndexError" in caplog.text


def test_stores_in_a_row_share_one_guard():
    store = "    tl.store(acc_ptr + me * length + lanes, running, mask=inside)\n"
    files = rewritten(sample("norm", store, f"{store}    # Again.\n{store}"), "two-passes")
    assert f"    if STAGE != 1:\n    {store}        # Again.\n    {store}" in files[FILE]


@pytest.mark.parametrize("name", ["loss", "dispatched"])
def test_the_passes_around_a_loss_are_gone(interpret, name):
    def passes(files):
        return [each for each in interpret(files, 700)[1] if each in ("zeros", "clone", "sum", "mul", "mul_")]

    assert passes(sample(name)) == (["zeros", "clone"] if name == "loss" else ["clone", "zeros"]) + [
        "sum",
        "mul",
        "mul",
    ]
    assert passes(rewritten(sample(name), *LEAN)) == ["mul", "mul_"]


def test_a_backend_keeps_its_contract_for_other_callers(interpret):
    direct = 'return dispatch("distance", x.detach(), torch.zeros(rows).int()) + (x,)\n    loss = Distance'
    files = rewritten(sample("dispatched"), *LEAN)
    assert "only mode='default' or 'lean'; got" in "".join(files.values())
    (terms, gradient, given), _ = interpret(files | {FILE: changed(files[FILE], "loss = Distance", direct)}, 700)
    assert terms.shape == (5, 700)
    np.testing.assert_array_equal(gradient, given)


def test_a_kernel_that_another_module_launches_keeps_its_parameters():
    user = {"src/liger_kernel/ops/other.py": "from liger_kernel.ops.sample import amplify\n"}
    assert "narrow" not in rewritten(sample("segments"), "native-atomics")[FILE]
    assert "narrow: tl.constexpr" in rewritten(sample("segments") | user, "native-atomics")[FILE]


def test_two_passes_end_the_spills(compile_for_h100):
    ((spilled, _),) = compile_for_h100(sample("norm"), 32768)
    assert spilled > 64
    assert [its for its, _ in compile_for_h100(rewritten(sample("norm"), "two-passes"), 32768)] == [0, 0]


@pytest.mark.parametrize(
    ("rule", "name", "instruction", "is_new"),
    [
        ("rows-in-flight", "norm", "cp.async", True),
        ("tiles-in-flight", "loss", "cp.async", True),
        ("cache-hints", "norm", "evict_first", True),
        ("native-atomics", "segments", "acq_rel", False),
    ],
)
def test_the_compiler_does_what_the_rule_is_for(compile_for_h100, rule, name, instruction, is_new):
    ((_, before),), ((_, after),) = (
        compile_for_h100(each, 4096) for each in (sample(name), rewritten(sample(name), rule))
    )
    assert (instruction in before, instruction in after) == (not is_new, is_new)
