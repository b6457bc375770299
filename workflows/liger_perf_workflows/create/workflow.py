"""`create`, and what the end of each of its stages calls for."""

from liger_perf_workflows.create import reports, stages
from liger_perf_workflows.create.contribution import Contribution, files_of
from liger_perf_workflows.create.records import Analysis, Generation, Validation
from liger_perf_workflows.create.request import CreateRequest, parse_create
from liger_perf_workflows.create.versions import ranking_in, versions_in
from liger_perf_workflows.liger.paths import SHARED_HELPERS
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.registry_entries import Implementation
from liger_perf_workflows.workflow import AND_A_PULL_REQUEST, Next, Outcome, Revising, Stage, Workflow
from liger_perf_workflows.workspace import Workspace


def _read(request: CreateRequest, workspace: Workspace) -> tuple[Contribution, Analysis]:
    analysis = workspace.load("analysis", Analysis)
    return Contribution(request, analysis.found.op), analysis


def _after_analysis(request: CreateRequest, workspace: Workspace) -> Outcome:
    return Outcome(Next.CHECKPOINT, reports.analysis_message(*_read(request, workspace)), "generate its kernels")


def _after_generation(request: CreateRequest, workspace: Workspace) -> Outcome:
    versions, generation = versions_in(request, workspace), workspace.load("generation", Generation)
    message = reports.generation_message(
        _read(request, workspace)[0], generation, versions, ranking_in(request, workspace)
    )
    return Outcome(Next.CHECKPOINT, message, f"validate {versions[0].variant}{AND_A_PULL_REQUEST}", choices=versions)


def _after_validation(request: CreateRequest, workspace: Workspace) -> Outcome:
    (contribution, analysis), result = _read(request, workspace), workspace.load("validation", Validation)
    if not (result.failure or (result.gate and result.measurements)):
        raise Refusal("The runner's report is incomplete, so no pull request can rest on it.")
    message = reports.validation_message(contribution, result, analysis.commit)
    if result.failure:
        return Outcome(Next.FAILED, message, result=result)
    origin, verdict = f"`create` on Liger at {analysis.commit}", f"verified on {result.machine.gpu}"
    made = Implementation(request.kernel, result.measurements[-1].case, contribution.definition, origin, verdict)
    opened = reports.pull_request(contribution, analysis, result)
    return Outcome(Next.DONE, message, pull_requests=[opened], implementations=[made], result=result)


CREATE = Workflow(
    "create",
    "Turn an op in PyTorch into a Liger kernel, with its module, tests and benchmark script",
    "NAME [from=FILE.py | from=MODULE:CLASS] [options]",
    CreateRequest,
    parse_create,
    (
        Stage(
            "analyze", stages.analyze, _after_analysis, lambda its: its.has("analysis"), lambda its: its.has("first")
        ),
        Stage("generate", stages.generate, _after_generation, lambda its: its.has("generation")),
        Stage("validate", stages.validate, _after_validation),
    ),
    preflight=stages.preflight,
    sources=lambda tree, request: [path for each in files_of(request.kernel) for path in tree.files(each)],
    may_change=lambda request, path: path in (*files_of(request.kernel), SHARED_HELPERS),
    options="the op as a fenced python block or from=…, a class's own arguments, width=N, variants=N, gpu=FAMILY, auto",
    revising=Revising("generate"),
)
