"""The first stage: where the kernel's time goes, and how far it is from the GPU's limit."""

from collections.abc import Iterator

from liger_perf_workflows.cases.case import Case, Casebook
from liger_perf_workflows.judging import wording
from liger_perf_workflows.judging.calls.recording import record_casebook, with_model
from liger_perf_workflows.judging.calls.timed_shapes import Shapes, choose_shapes
from liger_perf_workflows.judging.preflight import preflight
from liger_perf_workflows.lab.experiments import Counters, ReadCounters, Trace
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.lab.readings import Traces
from liger_perf_workflows.liger.paths import locate
from liger_perf_workflows.optimize import script_runs
from liger_perf_workflows.options.kernel_requests import SearchRequest
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.search import diagnosis
from liger_perf_workflows.search.records import Profile
from liger_perf_workflows.search.reports.profile import profile_message
from liger_perf_workflows.search.reports.roofline_plot import ROOFLINE, roofline_plot
from liger_perf_workflows.workflow import StageContext

_STEPS = 5


def profile(context: StageContext[SearchRequest], with_counters: bool = True) -> None:
    lab, request, workspace, kernel = context.lab, context.request, context.workspace, context.request.kernel
    context.observer.step("Checking the checkout and the GPU", 0, _STEPS)
    machine = preflight(lab, request)
    workspace.write(f"{kernel}_original.py", lab.read(locate(kernel, lab).main))

    context.observer.step("Recording the op's calls from Liger's script and tests", 1, _STEPS)
    casebook = record_casebook(lab, kernel)
    if request.calls and request.model:
        casebook = with_model(casebook, request.model, request.calls)

    context.observer.step("Tracing the op", 2, _STEPS)
    shapes, traces = trace_original(lab, kernel, choose_shapes(casebook, request))
    counters = Counters(absent_because="this is a dry run" if machine.simulated else "nothing in this job reads them")
    if with_counters and not machine.simulated:
        context.observer.step("Reading Nsight Compute's counters", 3, _STEPS)
        counters = lab.run(ReadCounters(kernel=kernel, cases=[shapes.headline]))

    sources = list(map(lab.read, locate(kernel, lab).own))
    result = Profile(
        commit=lab.commit,
        machine=machine,
        casebook=casebook,
        shapes=shapes,
        traces=traces,
        counters=counters,
        tier=diagnosis.tier(traces.of(shapes.headline), sources),
        notes=list(_notes(lab, casebook, traces)),
    )
    if not machine.simulated:
        workspace.write(ROOFLINE, roofline_plot(kernel, result))
    if script_runs.wanted(context, machine) and not (casebook.script.failure or traces.is_slow):
        context.observer.step("Running Liger's benchmark script", 4, _STEPS)
        result = result.model_copy(update={"notes": result.notes + script_runs.run_script(context, result, "v0")})
    workspace.save("profile", result)
    workspace.write("profile.md", profile_message(request, result))


def _notes(lab: Lab, casebook: Casebook, traces: Traces) -> Iterator[str]:
    if failure := casebook.script.failure:
        yield f"Liger's benchmark script gave no shapes, so these are a test's, with more rows. {failure}"
    if casebook.untested:
        yield casebook.untested
    yield from (f"The original can't run {label}, which is left out. {why}" for label, why in traces.failures.items())
    yield from wording.throttling(trace.reading for trace in traces.cases)
    if lab.isolation_warning:
        yield lab.isolation_warning


def trace_original(lab: Lab, kernel: str, shapes: Shapes) -> tuple[Shapes, Traces]:
    """Also returns the shapes less those that the original can't run. It has to run the whole regime."""
    cases, failures = shapes.every, dict[str, str]()
    while True:
        traces = lab.run(Trace(kernel=kernel, cases=cases))
        failures |= traces.failures
        if traces.fatal is None:
            break
        if shapes.in_regime(traces.fatal):
            raise _cannot_run(kernel, traces.fatal, failures)
        cases = [case for case in cases if case.identity != traces.fatal.identity]
    traced = {trace.case.identity for trace in traces.cases}
    for case in shapes.regime:
        if case.identity not in traced:
            raise _cannot_run(kernel, case, failures)
    return shapes.keeping([trace.case for trace in traces.cases]), traces.model_copy(update={"failures": failures})


def _cannot_run(kernel: str, case: Case, failures: dict[str, str]) -> Refusal:
    return Refusal(f"The original `{kernel}` can't run {case.label}. {failures[case.label]}")
