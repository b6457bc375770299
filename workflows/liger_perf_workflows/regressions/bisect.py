"""`bisect`: the commit that slowed a kernel. Each commit is timed against the good one, never against a memory."""

import math
from collections.abc import Callable, Sequence

from liger_perf_workflows.judging.preflight import preflight
from liger_perf_workflows.judging.speed.cells import Cell, Finding, worst_first
from liger_perf_workflows.lab.protocol import CannotTime
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.regressions import plots
from liger_perf_workflows.regressions.commit_patches import sources_at
from liger_perf_workflows.regressions.records import Bisect, Bisection, Step
from liger_perf_workflows.regressions.reports import BISECT_PLOT, bisect_message
from liger_perf_workflows.regressions.requests import BisectRequest
from liger_perf_workflows.regressions.timing import CONFIRMING_ROUNDS, FIRST_ROUNDS, Subject, Timed
from liger_perf_workflows.workflow import Next, Observer, Outcome, StageContext
from liger_perf_workflows.workspace import Workspace


def bisect(context: StageContext[BisectRequest]) -> None:
    """The context's lab is at the good commit."""
    lab, request, commits = context.lab, context.request, context.request.pinned.commits
    machine = preflight(lab, request)
    context.observer.step("Timing the bad commit against the good one", 0, len(commits).bit_length() + 1)
    subject = Subject(lab, request.kernel, request)
    timing = subject.against(sources_at(lab, commits[-1]))
    if not timing.cells:
        raise Refusal(f"The two commits can't be compared. {' '.join([*timing.failures, *timing.notes][:1])}")
    worse = worst_first(timing.cells, Finding.WORSE)
    result = Bisect(
        kernel=request.kernel,
        good=commits[0],
        bad=commits[-1],
        machine=machine,
        cells=timing.cells,
        bisection=find_culprit(subject, commits, worse[0], context.observer) if worse else None,
        notes=[*timing.failures, *timing.notes, *filter(None, [lab.isolation_warning])],
    )
    if result.bisection:
        context.workspace.write(BISECT_PLOT, plots.steps(result.kernel, result.bisection, machine))
    context.workspace.save("bisect", result)
    context.workspace.write("bisect.md", bisect_message(result))


def after_bisect(request: BisectRequest, workspace: Workspace) -> Outcome:
    result = workspace.load("bisect", Bisect)
    return Outcome(Next.DONE, bisect_message(result), images=[BISECT_PLOT] * bool(result.bisection), result=result)


def find_culprit(subject: Timed, commits: Sequence[str], cell: Cell, observer: Observer) -> Bisection:
    """`commits` run from the subject's own to the one at which `cell` is worse."""
    probe = _Probe(subject, cell, commits[-1])
    steps = {0: Step(commit=commits[0], cell=probe.unchanged), len(commits) - 1: probe.step(commits[-1])}

    def is_slow(index: int) -> bool | None:
        observer.step(f"Bisecting {subject.kernel}: {commits[index][:12]}", len(steps), len(commits).bit_length() + 2)
        step = steps[index] = probe.step(commits[index])
        return step.slow if step.cell else None

    low, high = _narrow(len(commits) - 1, is_slow)
    # One wrong step would mislead all that follow, so the two ends are measured again, at length.
    before, after = (probe.step(commits[index], again=True) for index in (low, high))
    return Bisection(
        cell=cell,
        steps=[steps[index] for index in sorted(steps)],
        last_good=commits[low],
        suspects=list(commits[low + 1 : high + 1]),
        jump=math.expm1(after.cell.log - before.cell.log) if before.cell and after.cell else 0,
        confirmed=bool(before.cell) and after.slow and not before.slow,
    )


def _narrow(high: int, is_slow: Callable[[int], bool | None]) -> tuple[int, int]:
    """The last fast index and the first slow one, with only those that don't run between them."""
    low, skipped = 0, set[int]()
    while untried := [index for index in range(low + 1, high) if index not in skipped]:
        middle = untried[len(untried) // 2]
        if (slow := is_slow(middle)) is None:
            skipped.add(middle)
        else:
            low, high = (low, middle) if slow else (middle, high)
    return low, high


class _Probe:
    """Commits in which the kernel runs the same code share one measurement."""

    def __init__(self, subject: Timed, cell: Cell, bad: str) -> None:
        self._subject, self._cell = subject, cell
        self.unchanged = cell.model_copy(update={"head": cell.base, "log": 0, "margin": 0, "finding": Finding.SAME})
        self._good_code = subject.code_digest(subject.sources)
        self._known: dict[str, Cell | str] = {subject.code_digest(sources_at(subject.lab, bad)): cell}

    def step(self, commit: str, again: bool = False) -> Step:
        found = self._measure(commit, again)
        if isinstance(found, str):
            return Step(commit=commit, skipped_because=found)
        return Step(commit=commit, cell=found, slow=self._is_slow(found))

    def _is_slow(self, cell: Cell) -> bool:
        return cell.log > self._cell.log / 2

    def _measure(self, commit: str, again: bool) -> Cell | str:
        subject = self._subject
        try:
            sources = sources_at(subject.lab, commit)
            if (code := subject.code_digest(sources)) == self._good_code:
                return self.unchanged
            if code in self._known and not again:
                return self._known[code]
            for rounds in [CONFIRMING_ROUNDS] if again else [FIRST_ROUNDS, CONFIRMING_ROUNDS]:
                cells = subject.again(sources, [self._cell], rounds)
                found = next(cell for cell in cells if cell.key == self._cell.key)
                if abs(found.log - self._cell.log / 2) > found.margin:
                    break
        except CannotTime:
            raise
        except Refusal as failure:
            return str(failure)
        self._known[code] = found
        return found
