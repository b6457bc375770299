"""Each rule on small kernels: where it applies the results stay the same, and where it would break them it doesn't."""

import dataclasses
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import numpy as np
import pytest
import triton

from liger_perf_workflows.liger.paths import SHARED_HELPERS, Texts
from liger_perf_workflows.proposers.rewrites.catalog import RULES
from liger_perf_workflows.source.op_files import Project
from tests.workflows.proposers.rewrites import child
from tests.workflows.proposers.rewrites.checkouts import FILE, changed, found, rewritten, sample
from tests.workflows.proposers.rewrites.tables import (
    APPLIES,
    CONSTANT_WIDTH,
    FP32_PARTIALS,
    GUARDED,
    LEAN,
    ON_ITS_DEVICE,
    REFUSES,
    TWO_TOTALS,
    ZEROED,
    with_imported_helper,
)


def pool(interpret):
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), child.start, (interpret,))


@cache
def applies(rule, *start):
    return bool(found(sample(*start), rule))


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
    start = {"fp32 partials": ("norm", *FP32_PARTIALS), "zeroed": ("spread", *ZEROED)}.get(name, (name,))
    assert applies(rule, *start)
    assert not found(sample(*start, *edit), rule)


@pytest.mark.parametrize("edit", [(), GUARDED])
def test_gradients_of_one_length_share_a_fill_and_a_cast(edit):
    source = rewritten(sample("segments", *TWO_TOTALS, *edit), "native-atomics")[FILE]
    assert source.count("torch.zeros(") == 1
    assert "\n    total, squares = sums.to(dtype=sum_dtype).split_with_sizes((3, 3))" in source


@pytest.mark.parametrize(
    "edit",
    [
        ("zeros(3,", "zeros(size,", "def backward(x, gains", "def backward(x, gains, size=3"),
        ("zeros(3,", "zeros(size,", "    y =", "    size = (3,)\n    y ="),
        ("zeros(3,", "zeros(*size,", "    y =", "    size = (3,)\n    y ="),
        ("zeros(3,", "zeros(rows,", "    step =", "    rows = rows // 1\n    step ="),
        ("dtype=x.dtype)", "dtype=x.dtype, **options)"),
        ("backward(", "forward("),
        ("tl.sum(x * x)", "tl.sum((x > 0).to(tl.int32))"),
        ("total, squares]", "total / squares]"),
        ("def backward", '@torch.library.custom_op("a::b", mutates_args=())\ndef backward'),
    ],
)
def test_other_sums_keep_their_own_buffers(edit):
    source = rewritten(sample("segments", *TWO_TOTALS, *edit), "native-atomics")[FILE]
    assert (source.count("torch.zeros("), source.count("torch.float32 if")) == (2, 2)


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (CONSTANT_WIDTH, "1 << (int(width) - 1).bit_length()"),
        ((*CONSTANT_WIDTH, "2(width)", "2(width) * 2"), "(1 << (int(width) - 1).bit_length()) * 2"),
        ((), "triton.next_power_of_2(width)"),
        ((*CONSTANT_WIDTH, "2(width)", "2(rows)"), "triton.next_power_of_2(rows)"),
        ((*CONSTANT_WIDTH, "zeros(1, dtype=gains.dtype", "zeros(1"), "triton.next_power_of_2(width)"),
    ],
)
def test_a_cast_is_paid_for_by_plain_arithmetic_on_constants_alone(edit, expected):
    assert f"    step = {expected}\n" in rewritten(sample("segments", *edit), "native-atomics")[FILE]


def test_plain_arithmetic_gives_tritons_powers_of_two():
    source = rewritten(sample("segments", *CONSTANT_WIDTH), "native-atomics")[FILE]
    step, widths = re.search("step = (.*)", source)[1], [*range(1, 70), 2**31, 2**31 + 1, np.int64(12)]
    assert [eval(step, {"width": each}) for each in widths] == [triton.next_power_of_2(each) for each in widths]


@pytest.mark.parametrize("change", ["gains = gains.double()", "del gains"])
def test_a_sum_stays_narrow_where_its_dtype_has_no_name_after_the_launch(change):
    files = sample("segments", "    step =", f"    {change}\n    step =")
    assert "torch.zeros(1, dtype=gains.dtype)" in rewritten(files, "native-atomics")[FILE]


def test_the_launch_that_adds_partial_sums_is_on_the_same_device():
    source = rewritten(sample("norm", *FP32_PARTIALS, *ON_ITS_DEVICE), "partial-sums")[FILE]
    assert "    with torch.device(g.device):\n        return [out, sum_partials(partial, torch.float32)]" in source


def test_a_shared_helper_is_added_once_and_imported():
    files = rewritten(sample("norm", *FP32_PARTIALS), "partial-sums")
    assert "from liger_kernel.ops.utils import sum_partials\n" in files[FILE] and "def sum_partials" not in files[FILE]
    again = rewritten(files | sample("norm", *FP32_PARTIALS), "partial-sums")
    assert again == files and files[SHARED_HELPERS].count("def sum_partials(") == 1


def test_integers_are_still_summed_as_integers(interpret):
    integers = ("torch.rand(rows, width), torch.randn(4)", "torch.full((rows, width), 2**24 + 1), torch.arange(4)")
    files = rewritten(sample("segments", *integers, ".to(narrow)", ""), "native-atomics")
    assert interpret(files, 4, rows=1)[0][1].tolist() == [4 * (2**24 + 1)]


def test_a_helper_of_another_module_may_mix_the_lanes():
    assert not found(with_imported_helper("x - tl.max(x)"), "column-tiles")


def test_row_sums_of_fp64_terms_compile(compile_for_h100):
    files = sample("loss", "randn(rows, width,", "randn(rows, width, dtype=torch.float64,")
    assert "f64" in compile_for_h100(rewritten(files, "summed-buffer"), 700)[0][1]


def test_a_rule_that_fails_is_left_out_with_a_warning(caplog, said):
    broken = dataclasses.replace(RULES[0], find=lambda project: (project.kernels[9] for _ in "once"))
    assert broken.rewrites(Project.of("sample", Texts(sample("loss")))) == []
    said(caplog.text)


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
    assert passes(rewritten(sample(name), *LEAN)) == ["mul", "mul"]


def test_a_backend_keeps_its_contract_for_other_callers(interpret):
    direct = 'return dispatch("distance", x.detach(), torch.zeros(rows).int()) + (x,)\n    loss = Distance'
    files = rewritten(sample("dispatched"), *LEAN)
    assert "only mode='default' or 'lean'; got" in "".join(files.values())
    (terms, gradient, given), _ = interpret(files | {FILE: changed(files[FILE], "loss = Distance", direct)}, 700)
    assert terms.shape == (5, 700)
    np.testing.assert_array_equal(gradient, given)


def test_a_kernel_that_another_module_launches_keeps_its_parameters():
    user = {"src/liger_kernel/ops/other.py": "from liger_kernel.ops.sample import _amplify\n"}
    assert "narrow" not in rewritten(sample("segments"), "native-atomics")[FILE]
    assert "narrow: tl.constexpr" in rewritten(sample("segments") | user, "native-atomics")[FILE]


def test_a_public_kernel_keeps_its_parameters():
    files = sample("segments", "_amplify", "amplify")
    source = rewritten(files, "native-atomics")[FILE]
    assert 'sem="relaxed"' in source
    assert Project.of("sample", Texts(files)).objection_to({FILE: source}) == ""


def test_two_passes_end_the_spills(compile_for_h100):
    ((spilled, _),) = compile_for_h100(sample("norm"), 32768)
    assert spilled > 64
    assert [its for its, _ in compile_for_h100(rewritten(sample("norm"), "two-passes"), 32768)] == [0, 0]


@pytest.mark.parametrize(
    ("rule", "name", "instruction", "is_new"),
    [
        ("rows-in-flight", "norm", "cp.async", True),
        ("cache-hints", "norm", "evict_first", True),
        ("native-atomics", "segments", "acq_rel", False),
    ],
)
def test_the_compiler_does_what_the_rule_is_for(compile_for_h100, rule, name, instruction, is_new):
    ((_, before),), ((_, after),) = (
        compile_for_h100(each, 4096) for each in (sample(name), rewritten(sample(name), rule))
    )
    assert (instruction in before, instruction in after) == (not is_new, is_new)
