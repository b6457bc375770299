"""A workflow from start to end in a terminal, with prompts at the checkpoints."""

from itertools import count
from pathlib import Path
from typing import Any

from liger_perf_runners.checkout import find_source
from liger_perf_runners.lab import open_lab
from liger_perf_runners.terminal import Terminal
from liger_perf_workflows.catalog import WORKFLOWS
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.preflight import preflight
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.releases import cache_folder
from liger_perf_workflows.request import Device, Request
from liger_perf_workflows.workflow import Approval, Next, Outcome, StageContext
from liger_perf_workflows.workspace import Workspace


def run(
    workflow: str,
    request: Request,
    terminal: Terminal,
    repo: Path | None,
    device: Device,
    folder: Path | None,
    apply: bool = False,
) -> tuple[int, dict[str, Any]]:
    source, commit = find_source(repo)
    if apply and source.is_relative_to(cache_folder()):
        raise Refusal("`--apply` needs a checkout of your own: run in one, or pass `--repo`.")
    messages: dict[str, str] = {}
    status, approval = "done", None
    with open_lab(source, commit, device, request.gpu) as lab:
        with terminal.progress("Checking the checkout and the GPU"):
            preflight(lab, request)
        workspace = _new_workspace(folder or _default_folder(source, request.kernel))
        for stage in WORKFLOWS[workflow].stages:
            with terminal.progress(stage.name.capitalize()) as observer:
                stage.run(StageContext(request, workspace, lab, observer, approval))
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
        terminal.say(_apply(patch, source, file) if apply else f"To take the change: git apply {file}")
    terminal.say(f"The job's files are in {workspace.root}")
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
    while (answer := terminal.ask(f"Shall I {outcome.approval_starts}? [{answers}]")) is not None:
        if answer in ("y", "yes", *approvals):
            return True, approvals.get(answer, first)
        if answer in ("n", "no"):
            return False, None
    terminal.say("Stopped, since there is no input to answer with. `--auto` goes on without asking.")
    return False, None


def _default_folder(source: Path, kernel: str) -> Path:
    # A new folder in the user's checkout would be a change to it.
    inside = Path.cwd().resolve().is_relative_to(source.resolve())
    return (cache_folder() if inside else Path.cwd()) / "optimization" / kernel


def _new_workspace(folder: Path) -> Workspace:
    """An earlier job's workspace moves aside to `NAME.1`, `NAME.2` and so on."""
    folder = folder.expanduser().resolve()
    if folder.exists() and any(folder.iterdir()):
        if not (folder / "records").is_dir() and not any(folder.glob("*_original.py")):
            raise Refusal(f"`{folder}` holds files that are not a job's. Give `--workspace` a new or empty folder.")
        folder.rename(next(aside for n in count(1) if not (aside := Path(f"{folder}.{n}")).exists()))
    folder.mkdir(parents=True, exist_ok=True)
    return Workspace(folder)


def _apply(patch: Patch, source: Path, patch_file: Path) -> str:
    for path, change in patch.files.items():
        if (source / path).read_bytes().decode() != change.before:
            raise Refusal(f"`{path}` changed while the job ran, so it was left alone. The patch is `{patch_file}`.")
    for path, change in patch.files.items():
        (source / path).write_bytes(change.after.encode())
    return f"Applied to {', '.join(patch.files)}."
