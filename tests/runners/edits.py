from liger_perf_workflows.patch import FileChange, Patch, kernel_file
from liger_perf_workflows.request import Request
from liger_perf_workflows.shapes import choose_shapes, record_casebook
from liger_perf_workflows.stress import verification_cases
from liger_perf_workflows.verification import verify

RETURN = "        return dx, partial_dw.sum(0).to(w.dtype)"


def edit(lab, old, new, kernel="gain"):
    source = lab.read(kernel_file(kernel))
    assert old in source
    return Patch(files={kernel_file(kernel): FileChange(before=source, after=source.replace(old, new))})


def before_backward_returns(lab, line):
    return edit(lab, RETURN, f"        {line}\n{RETURN}")


def shapes_of(lab, kernel="gain"):
    return choose_shapes(record_casebook(lab, kernel), Request(kernel=kernel))


def verdict_on(lab, patch, kernel="gain"):
    shapes = shapes_of(lab, kernel)
    return verify(lab, kernel, patch, verification_cases([], shapes, record_casebook(lab, kernel), lab.machine(kernel)))
