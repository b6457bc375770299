import pytest

from liger_perf_runners.lab.local import open_lab
from liger_perf_workflows.cases.case import HALF_PRECISION
from liger_perf_workflows.cases.twist import Twist
from liger_perf_workflows.judging.calls.recording import record_casebook
from liger_perf_workflows.judging.stress.recipes import from_recipe
from liger_perf_workflows.judging.stress.twists import twisted
from liger_perf_workflows.judging.verification import Rightness, verify
from liger_perf_workflows.patch import FileChange, Patch
from liger_perf_workflows.request import Device
from tests.runners.edits import before_backward_returns, edit, shapes_of, small_case, verdict_on, weighed


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("num_warps = 4", "num_warps = 8"),
        ("upstream * weight", "weight * upstream"),
        ("min(512,", "min(128,"),
        # The interpreter has to broadcast a comparison of two floats.
        ("weight, mask=mask)", "weight, mask=mask & (n_cols.to(tl.float32) > 0.0))"),
        # The weight's gradient is then summed in another order.
        ("        # Each program", "        programs *= 3\n        # Each program"),
    ],
)
def test_a_harmless_edit_is_right_and_is_shown_to_have_run(lab, old, new):
    verification = verdict_on(lab, edit(lab, old, new))
    assert (verification.verdict, verification.reason) == (Rightness.RIGHT, "")
    assert len(verification.lines_run) == 1
    assert not verification.lines_not_run


def test_a_case_that_the_original_fails_is_a_finding_of_its_own(lab):
    # The toy kernel ignores strides.
    failures = verdict_on(
        lab, edit(lab, "        # Each program", "        programs *= 3\n        # Each")
    ).original_failures
    assert any("transposed): output 0 is off by" in each for each in failures)
    assert any("sliced: `" in each and "has NaN" in each for each in failures)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("range(0, n_cols, BLOCK_SIZE)", "range(0, BLOCK_SIZE, BLOCK_SIZE)", "output 0 has unwritten"),
        ("upstream * weight", "upstream", "the gradient of `x` is off by"),
        ("upstream * weight", "upstream * weight * 1.0001", "the gradient of `x` is off by 1.0e-04"),
        ("total += upstream *", "total += 1.0 *", "the gradient of `w` is off by"),
        ("n_rows, n_cols, BLOCK_SIZE, num", "min(n_rows, 32), n_cols, BLOCK_SIZE, num", "(many narrow rows)"),
        ("dx = torch.empty_like(x)", "dx = dy", "it overwrites the upstream gradient"),
        ("partial_dw.sum(0).to(w.dtype)", "None", "the gradient of `w` is missing"),
        ("        return y", "        return y.double()", "torch.float64, not"),
        ("        return y", "        ctx.mark_non_differentiable(y)\n        return y", "output 0 no longer takes"),
        ("y = torch.empty_like(x)", "y = x.nonsense", "it raised AttributeError"),
        ("import torch", "import torch(", "SyntaxError"),
        (
            "tl.store(y + row + cols, values",
            "tl.store(y + row + cols, (values * 2**15).to(y.dtype.element_ty) / 2**15",
            "float16",
        ),
        ("weight, mask=mask)", "weight)", "`_gain_backward` writes outside its tensors"),
        ("tl.load(w + cols, mask=mask), mask=mask)", "tl.load(w + cols), mask=mask)", "`_gain_forward` reads outside"),
        ("dy = dy.contiguous()", "dy = dy + 0 if dy.stride(0) else dy", "upstream of ones"),
        ("backward(ctx, dy):", "backward(ctx, dy, _=1):", "changes the parameters of `GainFunction.backward`"),
        ("        return y", "        return y * 2 if n_cols == 777 else y", "3×777 float32 (at a threshold)"),
        ("        return y", "        return y.clamp(-50, 50)", "large values"),
        ("        return y", "        return y * (x.max() > -100)", "far below zero"),
        ("        return y", "        return y.where(x.abs().max() > 0.01, 0)", "tiny values"),
        (
            "x, w = ctx.saved_tensors",
            "x, w = ctx.saved_tensors\n        ctx.n = getattr(ctx, 'n', 0) + 1\n        w = w * ctx.n",
            "after backward 2",
        ),
    ],
)
def test_a_wrong_edit_is_named_with_its_case_and_tensor(lab, old, new, reason):
    verification = verdict_on(lab, edit(lab, old, new))
    assert verification.verdict is Rightness.WRONG
    assert reason in verification.reason


def test_one_wrong_element_is_enough(lab):
    assert verdict_on(lab, before_backward_returns(lab, "dx[-1, -1] += 0.01")).verdict is Rightness.WRONG


def test_an_edit_that_never_runs_cannot_be_judged(lab):
    verification = verdict_on(lab, edit(lab, "class Gain", "def unused():\n    return 1\n\n\nclass Gain"))
    assert verification.verdict is Rightness.UNKNOWN
    assert verification.reason.startswith("No case runs `src/liger_kernel/ops/gain.py:31` in `unused`.")


@pytest.mark.parametrize(
    ("call", "verdict", "reason"),
    [
        ("upstream * weight + 0 * libdevice.log1p(weight * weight)", Rightness.RIGHT, ""),
        ("libdevice.mul_rn(upstream, weight)", Rightness.UNKNOWN, "libdevice.mul_rn"),
    ],
)
def test_what_the_interpreter_lacks_is_no_fault_of_the_variants(lab, call, verdict, reason):
    ((path, change),) = edit(lab, "upstream * weight", call).files.items()
    source = change.after.replace("as tl\n", "as tl\nfrom triton.language.extra import libdevice\n")
    case = small_case(lab)
    judged = verify(lab, "gain", Patch(files={path: FileChange(before=change.before, after=source)}), [case])
    assert (judged.verdict, reason in judged.reason) == (verdict, True)


def test_a_load_through_a_descriptor_is_judged(lab):
    load = "tl.make_tensor_descriptor(w, [n_cols], [1], [BLOCK_SIZE]).load([0])"
    case = small_case(lab)
    judged = verify(lab, "gain", edit(lab, "tl.load(w + cols, mask=mask, other=0)", load), [case])
    assert (judged.verdict, judged.reason) == (Rightness.RIGHT, "")


@pytest.mark.parametrize(
    ("line", "unreached"),
    [
        ("if n_rows < 0:\n            dx = None", "runs `src/liger_kernel/ops/gain.py:60`"),
        ("dx = dx if n_rows < 10**9 else -dx", "makes `n_rows < 10 ** 9` false"),
        ("dx = dx * (1 + (n_cols > 10**9))", "makes `n_cols > 10 ** 9` true"),
    ],
)
def test_a_way_that_no_case_takes_withholds_the_verdict(lab, line, unreached):
    verification = verify(lab, "gain", before_backward_returns(lab, line), [small_case(lab)])
    assert (verification.verdict, unreached in verification.reason) == (Rightness.UNKNOWN, True)


def test_a_reworded_refusal_need_not_run_but_a_new_one_must(toy, cache):
    refusal = "        if n_rows < 0:\n            raise ValueError('{}')\n"
    kernel, start = toy / "src/liger_kernel/ops/gain.py", "        num_warps = 4\n"
    kernel.write_text(kernel.read_text().replace(start, refusal.format("old") + start))
    with open_lab(toy, "test", Device.CPU) as lab:
        case = small_case(lab)
        edits = [("'old')\n" + start, "'new')\n" + start.replace("4", "8")), (start, start + refusal.format("more"))]
        unreached = [verify(lab, "gain", edit(lab, *each), [case]).lines_not_run for each in edits]
    assert list(map(len, unreached)) == [0, 1]


def test_a_crash_that_the_original_shares_is_not_the_variants_fault(toy, cache):
    kernel = toy / "src/liger_kernel/ops/gain.py"
    kernel.write_text(kernel.read_text().replace("        return y", "        __import__('os').abort()"))
    with open_lab(toy, "test", Device.CPU) as lab:
        verification = verdict_on(lab, edit(lab, "num_warps = 4", "num_warps = 8"))
    assert (verification.verdict, verification.reason[:18]) == (Rightness.UNKNOWN, "The original fails")


def test_a_huge_case_is_bounded_by_the_originals_error_on_fewer_rows(lab):
    # What marks a case as huge is its twist, so a small one takes the same path.
    cases = [twisted(shapes_of(lab).regime[0].resized(rows=4).converted(HALF_PRECISION, "float32"), Twist.HUGE)]
    right = weighed(lab, edit(lab, "upstream * weight", "weight * upstream"), cases)
    assert (right.verdict, right.cases, right.original_failures) == (Rightness.RIGHT, 1, [])
    assert verify(lab, "gain", before_backward_returns(lab, "dx[-1] = 0"), cases).verdict is Rightness.WRONG


def test_the_case_that_a_verdict_names_shows_the_fault_again(lab):
    patch = edit(lab, "        return y", "        return y.clamp(-50, 50)")
    first = verdict_on(lab, patch)
    again = verify(lab, "gain", patch, [from_recipe(first.failing_case, record_casebook(lab, "gain"))])
    assert again.reason == first.reason.replace("test_matches_pytorch", "as asked")


def test_a_variant_is_out_of_memory_only_once_it_has_had_the_gpu_to_itself(lab, monkeypatch):
    patch = before_backward_returns(lab, "if len(x) == 2: raise torch.OutOfMemoryError('CUDA out of memory')")
    base = shapes_of(lab).regime[0].converted(HALF_PRECISION, "float32")
    asked, run = [], lab.run
    monkeypatch.setattr(lab, "run", lambda experiment: asked.append(experiment) or run(experiment))
    verification = weighed(lab, patch, [base.resized(rows=rows) for rows in (3, 2)])
    assert [(len(each.cases), each.in_turns) for each in asked] == [(2, False), (1, True)]
    assert (verification.verdict, verification.cases) == (Rightness.WRONG, 2)
    assert verification.reason.endswith("it raised OutOfMemoryError: CUDA out of memory.")


def test_an_op_that_refuses_fp32_is_judged_against_moved_inputs(toy, cache):
    kernel, start = toy / "src/liger_kernel/ops/gain.py", "        y = torch.empty_like(x)\n"
    kernel.write_text(kernel.read_text().replace(start, f"        assert x.dtype != torch.float32\n{start}"))
    with open_lab(toy, "test", Device.CPU) as lab:
        case = shapes_of(lab).regime[0].resized(rows=3).converted(HALF_PRECISION, "float16")
        edits = [edit(lab, "upstream * weight", new) for new in ("weight * upstream", "upstream * weight * 1.01")]
        assert [verify(lab, "gain", each, [case]).verdict for each in edits] == [Rightness.RIGHT, Rightness.WRONG]


def test_a_kernels_while_loop_is_seen_to_end(lab):
    loop = "end = n_cols * 0\n    while end <= n_cols:\n        end += BLOCK_SIZE\n    for start in range(0, end,"
    verification = verdict_on(lab, edit(lab, "for start in range(0, n_cols,", loop))
    assert (verification.verdict, verification.reason) == (Rightness.RIGHT, "")


def test_a_launch_of_more_programs_than_the_interpreter_gets_through_is_left_to_a_gpu(lab):
    verification = weighed(lab, edit(lab, "[(n_rows,)]", "[(n_rows, 2000)]"), [small_case(lab)])
    assert (verification.verdict, "over 4,200 programs" in verification.reason) == (Rightness.UNKNOWN, True)
