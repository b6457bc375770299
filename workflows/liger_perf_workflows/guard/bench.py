"""`bench`: a head against its merge base, on each kernel that the change reaches."""

from liger_perf_workflows.cases import Case, Twist
from liger_perf_workflows.experiments import CaseCheck, Evidence, RunTests
from liger_perf_workflows.guard import plots
from liger_perf_workflows.guard.commits import can_take, sources_of, span_of
from liger_perf_workflows.guard.records import Bench, KernelBench
from liger_perf_workflows.guard.reports import BENCH_PLOT, bench_message, plotted_cells
from liger_perf_workflows.guard.timing import Subject
from liger_perf_workflows.guard.touched import Change, Sources, kernels_in, touched_kernels
from liger_perf_workflows.lab import ExperimentFailed, Lab
from liger_perf_workflows.naming import gate_file
from liger_perf_workflows.optimize.gate import gate_of
from liger_perf_workflows.optimize.records import Gate
from liger_perf_workflows.patch import Patch, editable_files
from liger_perf_workflows.preflight import check_family, check_files
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import Request
from liger_perf_workflows.stress.plan import verification_cases
from liger_perf_workflows.verification import Rightness, gather, lapses_in, weigh
from liger_perf_workflows.workflow import Next, Outcome, StageContext
from liger_perf_workflows.workspace import Workspace


def bench(context: StageContext) -> None:
    """The context's lab is at the merge base."""
    lab, request, span = context.lab, context.request, span_of(context.request)
    with lab.at(span.head, trusted=False) as head_lab:
        base, head = sources_of(lab), sources_of(head_lab)
        changes = _chosen(lab, request, base, head)
        result = Bench(base=lab.commit, head=span.head)
        if to_run := [kernel for kernel, change in changes.items() if change is not Change.REMOVED]:
            # The head's word on the machine is not taken.
            machine = lab.machine(min(kernels_in(base), key=lambda kernel: kernel not in to_run))
            check_family(machine, request.gpu)
            result = result.model_copy(
                update={"machine": machine, "notes": list(filter(None, [lab.isolation_warning]))}
            )
        for done, (kernel, change) in enumerate(changes.items()):
            judged = KernelBench(kernel=kernel, change=change)
            if change is Change.CHANGED:
                context.observer.step(f"Verifying and timing {kernel}", done, len(changes))
                judged = _compare(Subject(lab, kernel, request, among=len(to_run)), head)
            if change is not Change.REMOVED and span.with_tests:
                context.observer.step(f"Running the tests of {kernel}", done, len(changes))
                judged = _tested(judged, lab, head_lab)
            elif change is Change.NEW:
                judged = judged.model_copy(update={"obstacles": ["It is new, and its tests were left out."]})
            result = result.model_copy(update={"kernels": [*result.kernels, judged]})
    if cells := plotted_cells(result):
        context.workspace.write(BENCH_PLOT, plots.changes(cells, "The head against its merge base", result.machine))
    context.workspace.save("bench", result)
    context.workspace.write("bench.md", bench_message(result))


def after_bench(request: Request, workspace: Workspace) -> Outcome:
    result = workspace.load("bench", Bench)
    return Outcome(Next.DONE, bench_message(result), images=[BENCH_PLOT] * bool(plotted_cells(result)))


def _chosen(lab: Lab, request: Request, base: Sources, head: Sources) -> dict[str, Change]:
    """A kernel that is asked for by name is measured, changed or not."""
    touched = touched_kernels(base, head, comments_count=span_of(request).forced)
    for kernel in request.kernels:
        if kernel not in touched and kernel not in kernels_in(base):
            check_files(lab, kernel)
    if touched and not kernels_in(base):
        raise Refusal(f"The base, {lab.commit[:12]}, has no kernel.")
    return {kernel: touched.get(kernel, Change.CHANGED) for kernel in request.kernels} or touched


def _compare(subject: Subject, head: Sources) -> KernelBench:
    judged = KernelBench(kernel=subject.kernel, change=Change.CHANGED)
    try:
        checks = _checks(subject, head)
        verification = weigh(Evidence(cases=checks, edited_lines={}))
        judged = judged.model_copy(update={"verification": verification, "lapses": lapses_in(checks)})
        # A wrong kernel is timed too, if it runs: its author should hear of a slowdown at the same time.
        timing = subject.against(head, persist=verification.verdict is not Rightness.WRONG)
    except Refusal as obstacle:
        return judged.model_copy(update={"obstacles": [str(obstacle)]})
    obstacles = [verification.reason] * (verification.verdict is Rightness.UNKNOWN)
    obstacles += ["No shape could be measured."] * (not timing.cells)
    return judged.model_copy(update={**dict(timing), "obstacles": obstacles})


def _checks(subject: Subject, head: Sources) -> list[CaseCheck]:
    """As for a variant, less the allow-list and the proof that each edited line ran."""
    lab, kernel, patch = subject.lab, subject.kernel, subject.patch_to(head)
    own = Patch(files={path: change for path, change in patch.files.items() if path in editable_files(kernel)})
    cases = [case for case in _stress_cases(subject, own) if can_take(subject.sources, head, kernel, case)]
    checks = gather(lab, patch, {kernel: cases}, whole_commit=True).cases
    if any(check.original_failure and check.case.twist is Twist.COMPILED for check in checks):
        # There is then no proof that what would be timed is right.
        note = "The base fails under torch.compile, which is left out."
        subject.unrunnable |= {case.identity: note for case in subject.cases if case.twist is Twist.COMPILED}
    return checks


def _stress_cases(subject: Subject, own: Patch) -> list[Case]:
    machine = subject.lab.machine(subject.kernel)
    try:
        return verification_cases([], subject.shapes, subject.casebook, machine, own)
    except (SyntaxError, ValueError):
        # The patch only adds cases at its thresholds, and running a file that doesn't parse will say what is wrong.
        return verification_cases([], subject.shapes, subject.casebook, machine, Patch(files={}))


def _tested(judged: KernelBench, base_lab: Lab, head_lab: Lab) -> KernelBench:
    kernel, file = judged.kernel, gate_file(judged.kernel)
    try:
        gate = _run_gate(kernel, base_lab, head_lab) if head_lab.files(file) else None
    except ExperimentFailed as failure:
        return judged.model_copy(update={"obstacles": [*judged.obstacles, f"Its tests did not finish. {failure}"]})
    lack = [] if gate and gate.passed else [f"No test of `{file}` passed." if gate else f"There is no `{file}`."]
    # Only where nothing else vouches for it does the lack of a test withhold the verdict.
    kind = "obstacles" if judged.change is Change.NEW else "notes"
    return judged.model_copy(update={"gate": gate, kind: [*getattr(judged, kind), *lack]})


def _run_gate(kernel: str, base_lab: Lab, head_lab: Lab) -> Gate:
    def failing_on_base(_: list[str]) -> dict[str, str]:
        # The base's whole file, since it may lack the very tests that failed.
        return base_lab.run(RunTests(kernel=kernel)).failed if base_lab.files(gate_file(kernel)) else {}

    return gate_of(head_lab, RunTests(kernel=kernel), failing_on_base)
