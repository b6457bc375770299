"""What can be done for each kernel of a checkout, and what stands in the way."""

from liger_perf_workflows.judging.calls.recording import record_casebook
from liger_perf_workflows.judging.calls.timed_shapes import choose_shapes
from liger_perf_workflows.judging.preflight import check_files
from liger_perf_workflows.judging.stress.plan import smoke_cases
from liger_perf_workflows.judging.verification import Rightness, smoke_test
from liger_perf_workflows.lab.experiments import RecordScript, Trace
from liger_perf_workflows.lab.protocol import ExperimentFailed, Lab
from liger_perf_workflows.options.kernel_requests import KernelRequest
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Record, Refusal

_EVERYTHING = ["profile", "verify", "optimize"]


class Support(Record):
    kernel: str
    works: list[str]
    # What stands in the way of the rest, or what to know.
    note: str = ""


def support_for(lab: Lab, kernel: str, try_it: bool) -> Support:
    try:
        check_files(lab, kernel)
        lab.machine(kernel)
        notes = [_script_note(lab, kernel)]
        works = _tried(lab, kernel, notes) if try_it else _EVERYTHING
    except Refusal as refusal:
        return Support(kernel=kernel, works=[], note=str(refusal))
    return Support(kernel=kernel, works=works, note=" ".join(filter(None, notes)))


def _script_note(lab: Lab, kernel: str) -> str:
    try:
        lab.run(RecordScript(kernel=kernel))
    except ExperimentFailed:
        # It raises too if the tests can't stand in.
        return f"Its shapes come from its tests, since its script fails. {record_casebook(lab, kernel).script.failure}"
    return ""


def _tried(lab: Lab, kernel: str, notes: list[str]) -> list[str]:
    casebook = record_casebook(lab, kernel)
    shapes, works = choose_shapes(casebook, KernelRequest(subject=kernel)), []
    notes.append(casebook.untested)
    traces = lab.run(Trace(kernel=kernel, cases=shapes.regime[:1]))
    notes += [f"The original can't run {label}. {why}" for label, why in traces.failures.items()]
    works += ["profile"] * bool(traces.cases)
    cases = smoke_cases(shapes.regime[:1], shapes, casebook, lab.machine(kernel))
    verification = smoke_test(lab, kernel, Patch(files={}), cases)
    notes.append(verification.reason)
    works += ["verify"] * (verification.verdict is Rightness.RIGHT)
    return _EVERYTHING if len(works) == 2 else works
