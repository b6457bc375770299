"""A workflow from start to end in a terminal, with prompts at the checkpoints."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from liger_perf_runners.lab.checkout import find_source
from liger_perf_runners.lab.local import open_lab
from liger_perf_runners.terminal.llm_access import model_from_environment
from liger_perf_runners.terminal.screen import Terminal
from liger_perf_runners.terminal.variant_files import read_variants
from liger_perf_runners.terminal.workspace import (
    TerminalJob,
    default_folder,
    new_workspace,
    reopen_workspace,
    stopped_job,
)
from liger_perf_workflows.catalog import WORKFLOWS
from liger_perf_workflows.judging.calls.recording import record_casebook
from liger_perf_workflows.judging.calls.timed_shapes import choose_shapes
from liger_perf_workflows.judging.preflight import preflight
from liger_perf_workflows.liger.releases import cache_folder
from liger_perf_workflows.optimize.conclusions import AND_A_PULL_REQUEST
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import Device, Request
from liger_perf_workflows.workflow import Approval, Next, Outcome, StageContext


@dataclass(frozen=True)
class Flags:
    """What the command line says beside the job's own options."""

    repo: Path | None
    device: Device
    workspace: Path | None
    apply: bool = False
    resume: bool = False
    variant_files: Sequence[Path] = ()


def run(workflow: str, request: Request, terminal: Terminal, flags: Flags) -> tuple[int, dict[str, Any]]:
    source, commit = find_source(flags.repo)
    if flags.apply and source.is_relative_to(cache_folder()):
        raise Refusal("`--apply` needs a checkout of your own: run in one, or pass `--repo`.")
    folder, model = flags.workspace or default_folder(source, request.kernel), model_from_environment()
    stopped = stopped_job(folder) if flags.resume else None
    request = stopped.continued_by(request) if stopped else request
    messages: dict[str, str] = {}
    status, approval = "done", None
    with open_lab(source, commit, flags.device, request.gpu) as lab:
        with terminal.progress("Checking the checkout and the GPU"):
            machine = preflight(lab, request)
            # A mistyped size must not move an earlier job aside.
            if not stopped and (request.shape or request.model or request.target):
                choose_shapes(record_casebook(lab, request.kernel), request)
        job = TerminalJob.on(lab, machine, request, read_variants(flags.variant_files, request.kernel, lab))
        workspace, job = reopen_workspace(folder, job, stopped) if stopped else (new_workspace(folder, job), job)
        for stage in WORKFLOWS[workflow].stages:
            # The search resumes by itself, from its records.
            if stage.name == "profile" and workspace.has("comparison"):
                continue
            if stage.name != "profile" or not workspace.has("profile"):
                with terminal.progress(stage.name.capitalize()) as observer:
                    stage.run(StageContext(request, workspace, lab, observer, approval, model, job.given))
            outcome = stage.conclude(request, workspace)
            messages[stage.name] = outcome.message
            terminal.show(outcome.message)
            if outcome.next is not Next.CHECKPOINT:
                status = outcome.next.value
                break
            approved, approval = _checkpoint(terminal, request, outcome)
            if not approved:
                status = "stopped"
                break

    patch = outcome.pull_request.patch if outcome.pull_request else None
    if patch and approval:
        file = workspace.root / f"{request.kernel}_{approval.variant}.patch"
        terminal.say(_apply(patch, source, file) if flags.apply else f"To take the change: git apply {file}")
    terminal.say(f"The job's files are in {workspace.root}")
    if "liger-perf verify" in messages.get("search", ""):
        terminal.say(f"Run the table's commands in that folder, and add --repo {shlex.quote(str(source))}")
    result = {
        "kernel": request.kernel,
        "status": status,
        "workspace": str(workspace.root),
        "messages": messages,
        "diff": patch.diff if patch else None,
    }
    return int(status == Next.FAILED), result


def _checkpoint(terminal: Terminal, request: Request, outcome: Outcome) -> tuple[bool, Approval | None]:
    approvals = {each.variant: Approval(variant=each.variant, digest=each.patch.digest) for each in outcome.choices}
    first = next(iter(approvals.values()), None)
    if request.autonomous:
        return True, first
    answers = "/".join(["y", "n", *(approvals if len(approvals) > 1 else [])])
    question = f"Shall I {outcome.approval_starts.removesuffix(AND_A_PULL_REQUEST)}? [{answers}]"
    while (answer := terminal.ask(question)) is not None:
        if answer in ("y", "yes", *approvals):
            return True, approvals.get(answer, first)
        if answer in ("n", "no"):
            return False, None
    terminal.say("Stopped, since there is no input to answer with. `--auto` goes on without asking.")
    return False, None


def _apply(patch: Patch, source: Path, patch_file: Path) -> str:
    for path, change in patch.files.items():
        if (source / path).read_bytes().decode() != change.before:
            raise Refusal(f"`{path}` changed while the job ran, so it was left alone. The patch is `{patch_file}`.")
    for path, change in patch.files.items():
        (source / path).write_bytes(change.after.encode())
    return f"Applied to {', '.join(patch.files)}."
