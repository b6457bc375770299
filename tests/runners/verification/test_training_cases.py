"""Faults that no test's call shows, and training does."""

import pytest

from fixtures.liger_edits import EDITS
from liger_perf_workflows.cases.twist import Twist
from liger_perf_workflows.judging.calls.recording import record_casebook
from liger_perf_workflows.judging.stress.plan import Plan
from liger_perf_workflows.judging.verification import Rightness, objection
from tests.runners.edits import RETURN, edit, shapes_of, weighed

FORWARD = "        return y"
HALF_AS_FP32 = "w.clone().copy_(vars(w).setdefault('wide', w.detach().float()))"


def planned(lab, patch, twist, kernel="gain"):
    shapes = shapes_of(lab, kernel)
    plan = Plan(shapes.regime[:1], shapes, record_casebook(lab, kernel), lab.machine(kernel), patch)
    return [plan.cases[0], *(case for case in plan.cases if case.has(twist))]


@pytest.mark.parametrize(
    ("twist", "old", "new", "reason"),
    [
        (Twist.FROZEN, RETURN, RETURN + " if ctx.needs_input_grad[0] else None", "the gradient of `w` is missing"),
        (Twist.ALL_FROZEN, FORWARD, FORWARD + " if any(ctx.needs_input_grad) else x", "output 0 is off"),
        (Twist.OTHERS_IN_FP32, FORWARD, FORWARD + ".to(w.dtype)", "torch.float32, not"),
        (Twist.AUTOCAST, FORWARD, FORWARD + " @ torch.eye(n_cols, dtype=y.dtype)", "torch.float16, not"),
        (Twist.NO_ROWS, FORWARD, FORWARD + ".view(n_rows, -1)", "cannot reshape tensor of 0 elements"),
        (Twist.NAN, FORWARD, FORWARD + ".nan_to_num(posinf=torch.inf, neginf=-torch.inf)", "NaN or infinite"),
        (Twist.MINUS_INFINITY, FORWARD, FORWARD + " + 0 * x", "NaN or infinite"),
        (Twist.ZEROS, FORWARD, FORWARD + " * (x / x)", "NaN or infinite"),
        (Twist.MASKED_UPSTREAM, RETURN, RETURN + " * (1 if dy.max() != 1 or dy.min() == 1 else 2)", "is off by"),
        (Twist.MASKED_UPSTREAM, RETURN, RETURN + " * (dy.reshape(-1)[0] != 0)", "is off by"),
        (Twist.UPDATED, "        y = torch", f"        w = {HALF_AS_FP32}\n        y = torch", "is off by"),
        (Twist.TWO_FORWARDS, "ctx.save_for_backward(x, w)", "GainFunction.kept = x.clone(), w.clone()", "is off by"),
        (
            Twist.RETAINED,
            RETURN,
            RETURN.replace("dx,", "vars(ctx).setdefault('dx', dx).copy_(dx),"),
            "after handing it out",
        ),
    ],
)
def test_a_fault_that_only_this_kind_of_case_shows(lab, twist, old, new, reason):
    patch = edit(lab, old, new)
    if twist is Twist.TWO_FORWARDS:
        ((path, change),) = patch.files.items()
        after = change.after.replace("ctx.saved_tensors", "GainFunction.kept")
        patch = patch.model_copy(update={"files": {path: change.model_copy(update={"after": after})}})
    verification = weighed(lab, patch, planned(lab, patch, twist))
    assert (verification.verdict, reason in verification.reason) == (Rightness.WRONG, True), verification.reason
    assert twist in verification.failing_case


def test_an_output_that_a_cycle_keeps_alive_is_a_fault(lab):
    patch = edit(lab, FORWARD, "        ctx.y = y\n" + FORWARD)
    assert "in memory after backward" in weighed(lab, patch, planned(lab, patch, Twist.HUGE)).reason


def test_a_tensor_that_is_kept_beside_the_saved_ones_is_a_fault(lab):
    patch = edit(lab, FORWARD, "        ctx.inputs = {'x': x}\n" + FORWARD)
    assert "as `ctx.inputs`" in weighed(lab, patch, planned(lab, patch, Twist.HUGE)).reason


@pytest.fixture(scope="module")
def liger_lab(liger, open_module_lab):
    yield from open_module_lab(liger)


def test_a_gradient_that_is_scaled_where_it_was_handed_out_is_caught_by_what_it_does(liger_lab):
    known = EDITS["gradient-scaled-in-the-last-backward"]
    patch = edit(liger_lab, known.old, known.new, "tvd")
    assert "_get_current_graph_task_keep_graph" in objection(liger_lab, "tvd", patch)
    verification = weighed(liger_lab, patch, planned(liger_lab, patch, Twist.RETAINED, "tvd"), "tvd")
    assert "it overwrites the gradient of `p`, after handing it out" in verification.reason


def test_an_op_that_took_a_vector_has_to_go_on_taking_it(liger_lab):
    patch = edit(liger_lab, "X_2d = X.view(-1, n_cols)", "X_2d = X.flatten(0, -2)", "relu_squared")
    assert (
        "axes=1"
        in weighed(liger_lab, patch, planned(liger_lab, patch, Twist.AXES, "relu_squared"), "relu_squared").failing_case
    )
