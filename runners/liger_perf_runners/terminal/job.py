"""A workflow from start to end in a terminal, with prompts at the checkpoints."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from liger_perf_backend.registry import Entry, Registry
from liger_perf_runners.lab.checkout import find_source
from liger_perf_runners.lab.local import open_lab
from liger_perf_runners.terminal.llm_access import llm_from_environment
from liger_perf_runners.terminal.screen import Terminal
from liger_perf_runners.terminal.variant_files import read_variants
from liger_perf_runners.terminal.workspace import (
    TerminalJob,
    claimed,
    default_folder,
    new_workspace,
    reopen_workspace,
    stopped_job,
)
from liger_perf_workflows.liger.paths import Folder, content_of
from liger_perf_workflows.liger.releases import cache_folder
from liger_perf_workflows.options.model_requests import ModelRequest
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.registry_entries import entries_of
from liger_perf_workflows.request import LONGEST_TEXT, Device, Request
from liger_perf_workflows.workflow import AND_A_PULL_REQUEST, Approval, Next, Outcome, Q, Stage, StageContext, Workflow
from liger_perf_workflows.workspace import Workspace


@dataclass(frozen=True)
class Flags:
    """What the command line says beside the job's own options."""

    repo: Path | None
    device: Device
    workspace: Path | None
    apply: bool = False
    resume: bool = False
    variant_files: Sequence[Path] = ()


def run(workflow: Workflow[Q], request: Q, terminal: Terminal, flags: Flags) -> tuple[int, dict[str, Any]]:
    source, commit = find_source(flags.repo)
    request = with_its_file(request)
    _check_flags(workflow, flags, source)
    folder, model = flags.workspace or default_folder(source, request.subject), llm_from_environment()
    stopped = stopped_job(folder) if flags.resume else None
    request = stopped.continued_by(request) if stopped else request
    messages: dict[str, str] = {}
    results: dict[str, Any] = {}
    status, approval = "done", None
    with claimed(folder), open_lab(source, commit, flags.device, request.gpu) as lab:
        # First, so that a mistyped option doesn't move an earlier job aside.
        with terminal.progress("Checking the checkout and the GPU"):
            machine = workflow.preflight(lab, request)
        given = read_variants(flags.variant_files, request.subject, lab) if flags.variant_files else {}
        job = TerminalJob.on(lab, machine, request, workflow.sources(lab, request), given)
        workspace, job = reopen_workspace(folder, job, stopped) if stopped else (new_workspace(folder, job), job)
        for stage in workflow.stages:
            if stage.is_passed(workspace):
                continue
            if not stage.is_done(workspace):
                with (
                    _keeping_a_part(workflow, stage, request, workspace, terminal),
                    terminal.progress(stage.name.capitalize()) as observer,
                ):
                    stage.run(StageContext(request, workspace, lab, observer, approval, model, job.given))
            outcome = stage.conclude(request, workspace)
            messages[stage.name] = outcome.message
            results |= {stage.name: outcome.result.model_dump(mode="json")} if outcome.result else {}
            terminal.show(outcome.message)
            if outcome.next is not Next.CHECKPOINT:
                status = outcome.next.value
                break
            approved, chosen = _checkpoint(terminal, request, outcome)
            if not approved:
                status = "stopped"
                break
            approval = chosen or approval
        entries = list(entries_of(outcome.implementations, lab, outcome.patch))
    if patch := outcome.patch:
        file = _written(patch, workflow, request, workspace, approval.variant if approval else "")
        for each in entries:
            _register(each, terminal)
        terminal.say(_apply(patch, source, file) if flags.apply else f"To take the change: git apply {file}")
    terminal.say(f"The job's files are in {workspace.root}")
    if any("liger-perf verify" in message for message in messages.values()):
        terminal.say(f"Run the table's commands in that folder, and add --repo {shlex.quote(str(source))}")
    diff = patch.diff if patch else None
    result: dict[str, Any] = {"status": status, "workspace": str(workspace.root), "messages": messages, "diff": diff}
    result |= {"results": results} if results else {}
    return int(status == Next.FAILED), request.model_dump(include={"subject"}) | result


@contextmanager
def _keeping_a_part(
    workflow: Workflow[Q], stage: Stage[Q], request: Q, workspace: Workspace, terminal: Terminal
) -> Iterator[None]:
    """What a stopped stage has passed is written but not applied, since a job can't be resumed on changed files."""
    try:
        yield
    except Refusal as cause:
        if not (workflow.may_change and stage.has_a_part and stage.has_a_part(request, workspace)):
            raise
        part = stage.conclude(request, workspace)
        if part.patch is None:
            raise
        terminal.show(part.message)
        file = _written(part.patch, workflow, request, workspace, "part")
        raise Refusal(f"{cause} Add `--resume`, or take what has passed: git apply {file}") from cause


def _written(patch: Patch, workflow: Workflow[Q], request: Q, workspace: Workspace, label: str) -> Path:
    if foreign := workflow.foreign_files(request, patch):
        raise Refusal(f"The patch changes `{foreign[0]}`, which `{workflow.name}` may not.")
    workspace.write(name := f"{request.subject}{f'_{label}' if label else ''}.patch", patch.diff)
    return workspace.root / name


def _register(entry: Entry, terminal: Terminal) -> None:
    try:
        Registry().add(entry)
        terminal.say(f"For torch.compile: liger-perf registry measure {entry.name}")
    except OSError as error:
        terminal.complain(f"The kernel could not be added to the registry: {error}")


def with_its_file(request: Q) -> Q:
    # As in transformers, a folder wins over a name or a Hub id that reads the same.
    if isinstance(request, ModelRequest) and not request.wanted and Path(request.model, "config.json").is_file():
        request = request.model_copy(update={"model": f"./{request.model}"})
    if (wanted := request.wanted) is None:
        return request
    if not wanted.path:
        raise Refusal(f"It needs {wanted.content}: name the file with `--from`.")
    if not (file := Path(wanted.path).expanduser()).is_file():
        raise Refusal(f"There is no file `{file}`.")
    if file.stat().st_size > LONGEST_TEXT:
        raise Refusal(f"`{file}` is over {LONGEST_TEXT // 2**20} MB, so it can't be {wanted.content}.")
    try:
        return request.with_text(file.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise Refusal(f"`{file}` is not UTF-8 text.") from None


def _check_flags(workflow: Workflow[Q], flags: Flags, source: Path) -> None:
    if flags.variant_files and not workflow.takes_variants:
        raise Refusal(f"`{workflow.name}` takes no `--variant`.")
    if flags.apply and workflow.may_change is None:
        raise Refusal(f"`{workflow.name}` changes no file, so there is nothing for `--apply` to do.")
    if flags.apply and source.is_relative_to(cache_folder()):
        raise Refusal("`--apply` needs a checkout of your own: run in one, or pass `--repo`.")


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
    if path := patch.first_stale(partial(content_of, Folder(source))):
        raise Refusal(f"`{path}` changed while the job ran, so it was left alone. The patch is `{patch_file}`.")
    patch.write_to(source)
    return f"Applied to {', '.join(patch.files)}."
