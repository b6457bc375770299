"""Runs one stage of a workflow, for the bot's runner."""

from collections.abc import Callable, Mapping
from pathlib import Path

from liger_perf_backend.registry import exported
from liger_perf_runners.lab.local import open_lab
from liger_perf_workflows.catalog import WORKFLOWS
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.llm.access import LlmAccess
from liger_perf_workflows.registry_entries import EXPORT, entries_of
from liger_perf_workflows.request import Device
from liger_perf_workflows.workflow import Approval, Observer, StageContext
from liger_perf_workflows.workspace import Workspace


def run_stage(
    workflow: str,
    stage: str,
    request: Mapping[str, object],
    *,
    source: Path,
    commit: str,
    workspace: Workspace,
    device: Device,
    observer: Observer,
    approval: Approval | None,
    on_machine: Callable[[Machine], None] | None = None,
    model: LlmAccess | None = None,
    trusted: bool = True,
    fetch: Callable[[str], Path] | None = None,
) -> None:
    asked, its = WORKFLOWS[workflow].request_type.model_validate(request), WORKFLOWS[workflow].stage(stage)
    with open_lab(source, commit, device, asked.gpu, on_machine, trusted, fetch) as lab:
        its.run(StageContext(asked, workspace, lab, observer, approval, model))
        # A revision inherits the workspace.
        (workspace.root / EXPORT).unlink(missing_ok=True)
        if WORKFLOWS[workflow].may_change and its is WORKFLOWS[workflow].stages[-1]:
            outcome = its.conclude(asked, workspace)
            if entries := list(entries_of(outcome.implementations, lab, outcome.patch)):
                workspace.write(EXPORT, exported(entries))
