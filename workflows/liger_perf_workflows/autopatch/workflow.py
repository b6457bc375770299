"""`autopatch`, and what the end of each of its stages calls for."""

import re

from liger_perf_workflows.autopatch import reports, stages
from liger_perf_workflows.autopatch.contribution import EDITED
from liger_perf_workflows.autopatch.records import Profile, Validation, Written
from liger_perf_workflows.liger.paths import MODEL_FORWARDS
from liger_perf_workflows.options.model_requests import StepRequest, parse_autopatch
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.revision import Change
from liger_perf_workflows.step.workflows import STEP
from liger_perf_workflows.workflow import AND_A_PULL_REQUEST, Choice, Next, Outcome, Revising, Stage, Workflow
from liger_perf_workflows.workspace import Workspace


def _after_analysis(request: StepRequest, workspace: Workspace) -> Outcome:
    profile = workspace.load("parts", Profile)
    if audit := profile.audit:
        return Outcome(
            Next.FAILED if audit.faults else Next.DONE, reports.audit_message(profile, audit), result=profile
        )
    if not profile.found.parts:
        return Outcome(Next.FAILED, reports.profile_message(profile), result=profile)
    return Outcome(Next.CHECKPOINT, reports.profile_message(profile), "write the patch", result=profile)


def _after_generation(request: StepRequest, workspace: Workspace) -> Outcome:
    written = workspace.load("written", Written)
    message = reports.written_message(workspace.load("parts", Profile), written)
    return Outcome(Next.CHECKPOINT, message, f"validate it{AND_A_PULL_REQUEST}", choices=[Choice("v1", written.patch)])


def _after_validation(request: StepRequest, workspace: Workspace) -> Outcome:
    profile, result = workspace.load("parts", Profile), workspace.load("validation", Validation)
    if result.failure:
        return Outcome(Next.FAILED, reports.validation_message(profile, result), result=result)
    if result.findings.faults or not (result.gate and result.step):
        raise Refusal("The runner's report is incomplete, so no pull request can rest on it.")
    pull_request = reports.pull_request(profile, workspace.load("written", Written), result)
    return Outcome(Next.DONE, reports.validation_message(profile, result), pull_requests=[pull_request], result=result)


def _changes(request: StepRequest, workspace: Workspace, part: str) -> list[Change]:
    source = workspace.find("written", Written) or workspace.load("parts", Profile).found
    return [each.change for each in source.parts]


AUTOPATCH = Workflow(
    "autopatch",
    "Add Liger support for a Hugging Face model, or audit the support that it has",
    "MODEL [options]",
    StepRequest,
    parse_autopatch,
    (
        Stage("analyze", stages.analyze, _after_analysis, lambda its: its.has("parts"), lambda its: its.has("written")),
        Stage("generate", stages.generate, _after_generation, lambda its: its.has("written")),
        Stage("validate", stages.validate, _after_validation),
    ),
    preflight=stages.preflight,
    sources=lambda tree, request: [path for each in EDITED for path in tree.files(each)],
    may_change=lambda request, path: path in EDITED or bool(re.fullmatch(rf"{MODEL_FORWARDS}\w+\.py", path)),
    options=f"{STEP.options}, auto",
    revising=Revising("generate", _changes, asks_a_model=False),
)
