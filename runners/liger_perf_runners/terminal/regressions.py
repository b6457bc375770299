"""`liger-perf bench`, `bisect`, `check` and `compare`."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from liger_perf_runners.lab.checkout import find_source
from liger_perf_runners.lab.local import open_lab
from liger_perf_runners.terminal.git_history import GitHistory
from liger_perf_runners.terminal.screen import Terminal
from liger_perf_runners.terminal.workspace import claimed, default_folder, empty_workspace
from liger_perf_workflows.catalog import WORKFLOWS
from liger_perf_workflows.compare.records import SideBySide
from liger_perf_workflows.compare.request import CompareRequest
from liger_perf_workflows.judging.speed.cells import Finding, worst_first
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.options import exemptions
from liger_perf_workflows.options.kernel_requests import KernelRequest
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.regressions.check_state import Watch
from liger_perf_workflows.regressions.records import Bench, Bisect, Check, Verdict
from liger_perf_workflows.regressions.requests import BenchRequest, BisectRequest, KernelsRequest, Span, SpanRequest
from liger_perf_workflows.request import Device
from liger_perf_workflows.workflow import StageContext
from liger_perf_workflows.workspace import Workspace

_EXIT_STATUS = {
    **dict.fromkeys((Verdict.FINE, Verdict.FIX), 0),
    **dict.fromkeys((Verdict.SLOWER, Verdict.LESS_EXACT, Verdict.WRONG), 1),
    **dict.fromkeys((Verdict.UNKNOWN, Verdict.CHANGED), 2),
}

Result = tuple[int, dict[str, Any]]


@dataclass(frozen=True)
class Place:
    """Where a command runs, and where it leaves its files."""

    terminal: Terminal
    repo: Path | None
    device: Device
    workspace: Path | None


def bench(place: Place, request: BenchRequest, base: str, head: str, ignored: list[str]) -> Result:
    with _history(place) as history:
        newest = history.resolve(head)
        oldest = history.merge_base(history.resolve(base), newest)
        if oldest == newest != history.resolve(base):
            raise Refusal(f"The head, {newest[:12]}, is an ancestor of the base. Are the two the wrong way round?")
        if newest == history.resolve("HEAD") and history.has_local_changes():
            place.terminal.complain("The checkout has changes that aren't committed. They are not measured.")
        # From the base, so that a change can't exempt itself.
        listed = _listed_as_exempt(history.text_of(history.resolve(base), exemptions.SETTINGS_FILE))
        span = Span(
            commits=[oldest, newest],
            forced=request.force,
            with_tests=request.tests,
            paths=history.changed_paths(oldest, newest),
            exempt=[exemptions.pattern(each) for each in (*listed, *ignored)],
        )
        workspace, shown = _run_across("bench", place, request, history, span, oldest)
    result = workspace.load("bench", Bench)
    kernels = [{"verdict": each.verdict, **each.model_dump(mode="json")} for each in result.kernels]
    fields = {"verdict": result.verdict, **result.model_dump(mode="json"), "kernels": kernels}
    return _EXIT_STATUS[result.verdict], fields | shown


def bisect(place: Place, request: BisectRequest) -> Result:
    with _history(place) as history:
        oldest, newest = history.resolve(request.good), history.resolve(request.bad)
        if oldest == newest:
            raise Refusal(f"`good` and `bad` are the same commit, {oldest[:12]}.")
        if not history.is_ancestor(oldest, newest):
            raise Refusal(f"The good commit, {oldest[:12]}, must be an ancestor of the bad one, {newest[:12]}.")
        workspace, shown = _run_across(
            "bisect", place, request, history, Span(commits=history.line(oldest, newest)), oldest
        )
    result = workspace.load("bisect", Bisect)
    found = result.bisection
    culprit = found.suspects[0] if found and found.confirmed and len(found.suspects) == 1 else None
    undecided = found or result.machine.simulated or worst_first(result.cells, Finding.UNSURE)
    return 0 if culprit else 2 if undecided else 1, {"culprit": culprit, **result.model_dump(mode="json"), **shown}


def check(
    place: Place, request: KernelsRequest, state: Path, head: str, baseline: str | None, accept: list[str], forced: bool
) -> Result:
    watch = _read_watch(state := state.expanduser().absolute())
    for kernel in accept:
        if kernel not in watch.checked:
            raise Refusal(f"`{kernel}` has not been checked yet, so it has no level to accept.")
        watch = watch.accepting(kernel)
    with _history(place) as history:
        newest = history.resolve(head)
        if (pinned := history.resolve(baseline) if baseline else watch.baseline or newest) != watch.baseline:
            if not history.is_ancestor(pinned, newest):
                raise Refusal(f"The baseline, {pinned[:12]}, must be an ancestor of the head, {newest[:12]}.")
            watch = watch.pinned_to(pinned)
        lines = [history.line(each, newest) for each in watch.commits if history.is_ancestor(each, newest)]
        span = Span(commits=max(lines, key=len, default=[newest]), forced=forced, watch=watch)
        workspace, shown = _run_across("check", place, request, history, span, newest)
    result = workspace.load("check", Check)
    Workspace(state.parent).write(state.name, result.watch.model_dump_json(indent=1) + "\n")
    return _EXIT_STATUS[result.verdict], {"verdict": result.verdict, **result.model_dump(mode="json"), **shown}


def compare(place: Place, request: CompareRequest) -> Result:
    source, commit = find_source(place.repo)
    with open_lab(source, commit, place.device, request.gpu) as lab:
        workspace, shown = _run("compare", place, request, lab, source)
    result = workspace.load("compare", SideBySide)
    return 0, {"best": result.best_by_shape(), **result.model_dump(mode="json"), **shown}


@contextmanager
def _history(place: Place) -> Iterator[GitHistory]:
    with tempfile.TemporaryDirectory(prefix="liger-perf-commits-") as scratch:
        yield GitHistory(place.repo, Path(scratch))


def _run_across(
    workflow: str, place: Place, request: SpanRequest, history: GitHistory, span: Span, commit: str
) -> tuple[Workspace, dict[str, str]]:
    source, fetch = history.fetch(commit), history.fetch
    with open_lab(source, commit, place.device, request.gpu, fetch=fetch) as lab:
        return _run(workflow, place, request.over(span), lab, history.folder)


def _run(
    workflow: str, place: Place, request: KernelRequest, lab: Lab, checkout: Path
) -> tuple[Workspace, dict[str, str]]:
    folder = place.workspace or default_folder(checkout, f"{workflow}-{request.kernel}")
    (stage,) = WORKFLOWS[workflow].stages
    with claimed(folder), place.terminal.progress(workflow.capitalize()) as observer:
        stage.run(StageContext(request, workspace := empty_workspace(folder), lab, observer))
        message = stage.conclude(request, workspace).message
    place.terminal.show(message)
    place.terminal.say(f"The job's files are in {workspace.root}")
    return workspace, {"message": message, "workspace": str(workspace.root)}


def _listed_as_exempt(settings: str) -> list[str]:
    try:
        listed = dict(yaml.load(settings, yaml.BaseLoader) or {}).get(exemptions.SETTING) or []
    except (yaml.YAMLError, ValueError) as error:
        raise Refusal(f"The base's `{exemptions.SETTINGS_FILE}` can't be read: {error}") from error
    return listed.split(",") if isinstance(listed, str) else list(map(str, listed))


def _read_watch(state: Path) -> Watch:
    if not state.exists():
        return Watch()
    try:
        watch = Watch.model_validate_json(state.read_bytes())
    except ValidationError:
        watch = Watch()
    # Any JSON object would pass for an empty state, and then be overwritten.
    if watch.last is None:
        raise Refusal(f"`{state}` is not the state of a check that this liger-perf can read. Name a new file.")
    return watch
