"""The three stages of `create`: analyze the op, generate and tune its kernels, and validate the contribution."""

import shutil
from dataclasses import replace

from liger_perf_workflows.create.claude import Author
from liger_perf_workflows.create.contribution import Contribution, files_of
from liger_perf_workflows.create.judging import Candidate
from liger_perf_workflows.create.records import Analysis, FirstVersion, Generation, Validation
from liger_perf_workflows.create.request import CreateRequest
from liger_perf_workflows.create.versions import search_request, search_workspace, versions_in
from liger_perf_workflows.generator.op_file import op_file
from liger_perf_workflows.judging.liger_tests import gate_objection, gate_of
from liger_perf_workflows.judging.preflight import check_family
from liger_perf_workflows.judging.verification import Rightness
from liger_perf_workflows.lab.experiments import RunTests, Trace
from liger_perf_workflows.lab.formula_experiments import AnalyzeOp
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.lab.protocol import CannotTime, Lab
from liger_perf_workflows.lab.readings import Measurement
from liger_perf_workflows.liger.known_ops import KNOWN_OPS
from liger_perf_workflows.liger.name_graph import Package
from liger_perf_workflows.liger.paths import SHARED_HELPERS, kernel_file, kernel_names, locate, ops_in
from liger_perf_workflows.optimize.profile import profile
from liger_perf_workflows.optimize.search import search
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.proposers.launch_settings.proposer import LaunchSweep
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import Pass
from liger_perf_workflows.workflow import StageContext
from liger_perf_workflows.workspace import Workspace

_NOTHING = Patch(files={})


def preflight(lab: Lab, request: CreateRequest) -> Machine:
    title = "liger" + request.kernel.replace("_", "")
    package = Package.of(lab)
    taken = [path for path in files_of(request.kernel)[:4] if lab.files(path)]
    exports = package.names_in(*files_of(request.kernel)[4:7])
    taken += [name for _, name in exports if name.lower().replace("_", "") in (title, f"{title}function")]
    if taken:
        raise Refusal(f"The checkout already has `{taken[0]}`. Choose another name, or `optimize` that kernel.")
    check_family(machine := lab.machine(), request.gpu)
    return machine


def analyze(context: StageContext[CreateRequest]) -> None:
    lab, request = context.lab, context.request
    context.observer.step("Tracing the op", 0, 1)
    machine, source = preflight(lab, request), request.installed or request.source
    if source is None:
        raise Refusal("The job has no source for its op.")
    with lab.with_patch(_NOTHING) as bare:
        found = bare.run(AnalyzeOp(source=source, known=KNOWN_OPS, with_ceilings=True))
    if found.formula is None and context.llm is None:
        raise Refusal(
            f"The generator can't write this op, and there is no Anthropic key for Claude to. {found.obstacle}"
        )
    twins = [each for each in kernel_names(lab) if set(found.equals) & set(ops_in(lab.read(locate(each, lab).main)))]
    context.workspace.save("analysis", Analysis(commit=lab.commit, machine=machine, found=found, twins=twins))


def generate(context: StageContext[CreateRequest]) -> None:
    request, workspace = context.request, context.workspace
    machine, found = preflight(context.lab, request), workspace.load("analysis", Analysis).found
    contribution = Contribution(request, found.op)
    with context.lab.with_patch(_NOTHING) as bare:
        first = _first_version(request, workspace)
        if first.patch is None and found.formula and not (request.revisions and context.llm):
            context.observer.step("Writing the kernels", 0, 3)
            numbers, helpers = (
                [each.name for each in found.op.numbers],
                "".join(map(bare.read, bare.files(SHARED_HELPERS))),
            )
            source = op_file(
                found.formula, request.kernel, contribution.function, numbers, helpers, found.op.fixed_axes
            )
            workspace.save("first", first := FirstVersion(patch=bare.restyle(contribution.patch(bare, source))))
        elif first.patch is None and context.llm:
            first = Author(context, bare, contribution, first).write(context.llm, found.obstacle)
        if first.patch is None:
            raise Refusal(f"No kernel could be written. {found.obstacle} {first.failure}")
        workspace.write(f"{request.kernel}_v0.patch", first.patch.diff)
        with bare.with_patch(first.patch) as patched:
            context.observer.step("Trying the first version", 1, 3)
            candidate = Candidate(contribution, first.patch, bare, patched)
            if (verification := candidate.verification(briefly=True)).verdict is not Rightness.RIGHT:
                raise Refusal(f"The first version of the kernel is not right. {verification.reason}")
            largest = candidate.at_the_most_rows()
            # A dry run has nothing to tune by, and a revision is to change only what was asked.
            failure = "" if machine.simulated or first.revised else _search(context, patched, first, largest)
    workspace.save("generation", Generation(machine=machine, measurements=[largest], search_failure=failure))


def _first_version(request: CreateRequest, workspace: Workspace) -> FirstVersion:
    """What an earlier attempt left, unless a revision has come since."""
    fresh = FirstVersion(revisions=len(request.revisions))
    if not workspace.has("first"):
        return fresh
    if (first := workspace.load("first", FirstVersion)).revisions == fresh.revisions:
        return first
    approved = workspace.load("validation", Validation).patch if workspace.has("validation") else None
    source = (approved or versions_in(request, workspace)[0].patch).sources[kernel_file(request.kernel)]
    workspace.save("first", fresh := fresh.model_copy(update={"revised": source}))
    workspace.forget("validation")
    shutil.rmtree(search_workspace(workspace).root, ignore_errors=True)
    return fresh


def _search(context: StageContext[CreateRequest], lab: Lab, first: FirstVersion, largest: Measurement) -> str:
    llm = context.llm
    if llm and first.llm_use.tokens_spent > llm.allowance.tokens_spent:
        llm = replace(llm, allowance=llm.allowance.model_copy(update={"tokens_spent": first.llm_use.tokens_spent}))
    own = StageContext(
        search_request(context.request), search_workspace(context.workspace), lab, context.observer, llm=llm
    )
    try:
        if not own.workspace.has("profile"):
            profile(own, with_counters=llm is not None)
        search(own, [LaunchSweep()], largest)
    except CannotTime:
        raise
    except Refusal as failure:
        return str(failure)
    return ""


def validate(context: StageContext[CreateRequest]) -> None:
    request, workspace, approval = context.request, context.workspace, context.approval
    machine, offered = preflight(context.lab, request), versions_in(request, workspace)
    chosen = next(
        (e for e in offered if approval and (e.variant, e.patch.digest) == (approval.variant, approval.digest)), None
    )
    if chosen is None:
        raise Refusal("The approved diff is not among this job's versions.")
    contribution, patch = Contribution(request, workspace.load("analysis", Analysis).found.op), chosen.patch
    with context.lab.with_patch(_NOTHING) as bare, bare.with_patch(patch) as patched:
        context.observer.step(f"Comparing {chosen.variant} with the op's definition", 0, 3)
        verification = (candidate := Candidate(contribution, patch, bare, patched)).verification()
        result = Validation(machine=machine, verification=verification, **vars(chosen))
        failure = (
            ""
            if verification.verdict is Rightness.RIGHT
            else f"{verification.verdict.capitalize()}. {verification.reason}"
        )
        if not failure:
            context.observer.step("Running its tests", 1, 3)
            gate = gate_of(patched, RunTests(tests=[locate(request.kernel, patched).tests]), lambda failed: {})
            result, failure = result.model_copy(update={"gate": gate}), gate_objection(gate, request.kernel)
        if not failure:
            context.observer.step("Measuring it beside PyTorch", 2, 3)
            largest = candidate.shapes.regime[-1]
            traces = None if machine.simulated else patched.run(Trace(kernel=request.kernel, cases=[largest]))
            limit = traces and traces.limit_us(largest, Pass.FULL)
            measurements = [*candidate.at_fewer_rows(), candidate.at_the_most_rows()]
            result = result.model_copy(update={"measurements": measurements, "limit_us": limit})
    workspace.save("validation", result.model_copy(update={"failure": failure}))
