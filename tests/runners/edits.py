from liger_perf_workflows.judging.calls.recording import record_casebook
from liger_perf_workflows.judging.calls.timed_shapes import choose_shapes
from liger_perf_workflows.judging.inquiry import Inquiry
from liger_perf_workflows.judging.stress.plan import Plan
from liger_perf_workflows.judging.verification import verify_fully, weigh
from liger_perf_workflows.liger.paths import kernel_file
from liger_perf_workflows.options.kernel_requests import SearchRequest
from liger_perf_workflows.patch import FileChange, Patch

RETURN = "        return dx, partial_dw.sum(0).to(w.dtype)"


def edit(lab, old, new, kernel="gain"):
    source = lab.read(kernel_file(kernel))
    assert old in source
    return Patch(files={kernel_file(kernel): FileChange(before=source, after=source.replace(old, new))})


def before_backward_returns(lab, line):
    return edit(lab, RETURN, f"        {line}\n{RETURN}")


def shapes_of(lab, kernel="gain"):
    return choose_shapes(record_casebook(lab, kernel), SearchRequest(kernel=kernel))


def small_case(lab):
    return shapes_of(lab).regime[0].resized(rows=3).in_dtype("float32")


def verdict_on(lab, patch, kernel="gain"):
    shapes = shapes_of(lab, kernel)
    # The smallest shape, since the interpreter is slow.
    return verify_fully(lab, kernel, patch, shapes.regime[:1], shapes, record_casebook(lab, kernel))


def verdict_unread(lab, patch, kernel="gain"):
    """As if the allow-list had missed it."""
    shapes, casebook = shapes_of(lab, kernel), record_casebook(lab, kernel)
    return weighed(lab, patch, Plan(shapes.regime[:1], shapes, casebook, lab.machine(kernel), patch).cases, kernel)


def weighed(lab, patch, cases, kernel="gain"):
    (inquiry := Inquiry(lab, patch, {})).run(kernel, cases)
    return weigh(inquiry.checks)
