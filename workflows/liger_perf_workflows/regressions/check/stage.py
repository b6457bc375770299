"""The scheduled check: a branch's head against its last checked commit and against a pinned baseline."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache

from liger_perf_workflows.judging.preflight import check_family, check_files
from liger_perf_workflows.judging.speed.cells import Cell, Finding, worst_first
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.lab.protocol import CannotTime, Lab
from liger_perf_workflows.liger.affected_kernels import kernels_in
from liger_perf_workflows.liger.name_graph import Package
from liger_perf_workflows.liger.patched_models import patch_functions
from liger_perf_workflows.liger.paths import locate
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.regressions import plots
from liger_perf_workflows.regressions.bisect import find_culprit
from liger_perf_workflows.regressions.check import toolchain
from liger_perf_workflows.regressions.check.figures import figures_of
from liger_perf_workflows.regressions.check.report import check_message
from liger_perf_workflows.regressions.check_state import OpenRegression, Watch
from liger_perf_workflows.regressions.commit_patches import sources_of
from liger_perf_workflows.regressions.records import Check, Regression, Shift, Status
from liger_perf_workflows.regressions.requests import KernelsRequest, watched_name
from liger_perf_workflows.regressions.step_timing import StepSubject
from liger_perf_workflows.regressions.timing import NotComparable, Subject, Timed
from liger_perf_workflows.training.setup import training_for
from liger_perf_workflows.training.steps import MeasuredStep, measure_step, with_shares
from liger_perf_workflows.workflow import Figures, Next, Outcome, StageContext
from liger_perf_workflows.workspace import Workspace


@dataclass
class _Found:
    """Of one kernel."""

    cells: list[Cell] = field(default_factory=list)
    regressions: list[Regression] = field(default_factory=list)
    shifts: list[Shift] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # The op's arguments changed, so that no earlier commit can be compared with from now on.
    starts_afresh: bool = False
    step: MeasuredStep | None = None


def check(context: StageContext[KernelsRequest]) -> None:
    """The context's lab is at the head."""
    lab, request, watch = context.lab, context.request, context.request.pinned.watch
    for kernel in request.kernels:
        check_files(lab, kernel)
    present = kernels_in(sources_of(lab))
    kernels = request.kernels or [each for each in present if lab.files(locate(each, lab).script)]
    if not kernels:
        raise Refusal(f"{lab.commit[:12]} has no kernel with a benchmark script.")
    machine = lab.machine(kernels[0])
    check_family(machine, request.gpu)
    watched = list(map(watched_name, request.steps))
    kernels, present = [*kernels, *watched], [*present, *watched]
    found: dict[str, _Found] = {}
    obstacles: dict[str, str] = {}

    def so_far() -> Check:
        advanced = _advanced(toolchain.forgetting_stale(watch, machine), lab.commit, found, present)
        return Check(
            head=lab.commit,
            machine=machine,
            cells={kernel: its.cells for kernel, its in found.items() if its.cells},
            steps={name: its.step for name, its in found.items() if its.step},
            regressions=[each for its in found.values() for each in its.regressions],
            old_toolchain=watch.toolchain if toolchain.has_changed(watch, machine) else "",
            shifts=[each for its in found.values() for each in its.shifts],
            obstacles=obstacles,
            notes=[f"`{kernel}`: {note}" for kernel, its in found.items() for note in dict.fromkeys(its.notes)],
            unreached=[kernel for kernel in kernels if kernel not in found and kernel not in obstacles],
            watch=toolchain.moved_to(advanced, machine),
        )

    with ExitStack() as labs:
        checker = _Checker(context, labs, len(kernels), toolchain.has_changed(watch, machine))
        for done, kernel in enumerate(kernels):
            context.observer.step(f"Checking {kernel}", done, len(kernels))
            try:
                found[kernel] = checker.check(kernel, comparable=watch.gpu == machine.gpu)
            except CannotTime:
                raise
            except Refusal as obstacle:
                obstacles[kernel] = str(obstacle)
            if kernel in found and found[kernel].cells:
                _draw(context.workspace, found[kernel].regressions, machine)
                context.workspace.save("check", so_far())
                context.observer.saved()
    context.workspace.save("check", result := so_far())
    context.workspace.write("check.md", check_message(result))


def after_check(request: KernelsRequest, workspace: Workspace) -> Outcome:
    result = workspace.load("check", Check)
    steps = filter(None, (each.figure() for each in result.steps.values()))
    images, figures = [each.plot for each in result.regressions], Figures(result.machine, figures_of(result), steps)
    return Outcome(Next.DONE, check_message(result), images=images, figures=figures, result=result)


def _draw(workspace: Workspace, regressions: list[Regression], machine: Machine) -> None:
    for each in regressions:
        cells = [(each.kernel, cell) for cell in worst_first(each.cells)]
        workspace.write(each.plot, plots.changes(cells, f"The head against {each.against[:12]}", machine))


def _advanced(watch: Watch, head: str, found: dict[str, _Found], present: list[str]) -> Watch:
    """A kernel that could not be checked keeps its place, so that the next check covers the commits it missed."""
    afresh = [kernel for kernel, its in found.items() if its.starts_afresh]
    regressions = [each for its in found.values() for each in its.regressions]
    over = {each.key for each in regressions if each.status is Status.RECOVERED}
    over |= {each.key for each in watch.open if each.kernel in afresh or each.kernel not in present}
    new = [
        OpenRegression(kernel=each.kernel, good=each.good, culprit=each.culprit)
        for each in regressions
        if each.status is Status.NEW
    ]
    levels = {kernel: {cell.key: cell.head for cell in its.cells if cell.is_time} for kernel, its in found.items()}
    update = {
        "last": head,
        "checked": watch.checked | dict.fromkeys(found, head),
        "accepted": watch.accepted | dict.fromkeys(afresh, head),
        "open": [each for each in watch.open if each.key not in over] + new,
        "levels": watch.levels | {kernel: its for kernel, its in levels.items() if found[kernel].cells},
    }
    return watch.model_copy(update=update)


class _Checker:
    def __init__(
        self, context: StageContext[KernelsRequest], labs: ExitStack, kernels: int, new_toolchain: bool
    ) -> None:
        self._context, self._stack, self._kernels, self._new_toolchain = context, labs, kernels, new_toolchain
        self._span = context.request.pinned
        self._head = sources_of(context.lab)
        self._sources = cache(lambda commit: sources_of(self._lab(commit)))
        self._labs: dict[str, Lab] = {context.lab.commit: context.lab}
        self._compared: dict[tuple[str, str], tuple[Timed, list[Cell]]] = {}
        self._steps = {watched_name(each): each for each in context.request.steps}
        self._training = cache(lambda name: training_for(context.lab, self._steps[name]))

    def check(self, kernel: str, comparable: bool) -> _Found:
        watch, found, head = self._span.watch, _Found(), self._context.lab.commit
        baseline = watch.accepted.get(kernel, watch.baseline)
        last = watch.checked.get(kernel, head)
        settled = kernel in watch.levels and comparable and not self._new_toolchain and not self._span.forced
        if settled and not self._differs(kernel, last):
            return found
        if step := self._steps.get(kernel):
            found.step = measure_step(self._context.lab, self._training(kernel), step.words, lambda doing: None)
            if fault := found.step.agreement.fault:
                raise Refusal(f"Liger changes the model's results. {fault}")
            found.step = with_shares(self._context.lab, found.step)
        try:
            subject, found.cells = self._compare(kernel, last if self._has(kernel, last) else head, found)
            if self._new_toolchain and comparable:
                found.shifts = toolchain.shifts(subject, found.cells, watch.levels.get(kernel, {}))
            found.regressions += self._revisited(kernel, found)
            for reference in dict.fromkeys([last, baseline]):
                if reference and self._has(kernel, reference) and self._differs(kernel, reference):
                    found.regressions += self._new_since(kernel, reference, found, is_last=reference == last)
        except NotComparable as cause:
            found.notes.append(f"{cause} This commit is its baseline from now on.")
            found.starts_afresh = True
        return found

    def _revisited(self, kernel: str, found: _Found) -> Iterator[Regression]:
        for known in (each for each in self._span.watch.open if each.kernel == kernel):
            cells = self._compare(kernel, known.good, found)[1]
            stands = any(cell.finding in (Finding.WORSE, Finding.UNSURE) for cell in cells)
            status = Status.STANDING if stands else Status.RECOVERED
            yield Regression(**dict(known), status=status, against=known.good, cells=cells)

    def _new_since(self, kernel: str, reference: str, found: _Found, is_last: bool) -> list[Regression]:
        subject, cells = self._compare(kernel, reference, found)
        # Against the baseline, a regression that is already known shows again.
        known = {cell.key for each in found.regressions for cell in worst_first(each.cells, Finding.WORSE)}
        worse = [cell for cell in worst_first(cells, Finding.WORSE) if is_last or cell.key not in known]
        if not worse:
            return []
        commits = self._span.commits
        between = commits[commits.index(reference) :] if reference in commits else [reference, commits[-1]]
        if reference not in commits:
            found.notes.append(f"{reference[:12]} is not in the branch's history, so nothing between was bisected.")
        bisection = find_culprit(subject, between, worse[0], self._context.observer)
        new = Regression(
            kernel=kernel,
            good=reference,
            culprit=bisection.suspects[-1],
            status=Status.NEW,
            against=reference,
            cells=cells,
            bisection=bisection,
        )
        return [new] * all(each.key != new.key for each in found.regressions)

    def _compare(self, kernel: str, reference: str, found: _Found) -> tuple[Timed, list[Cell]]:
        if (kernel, reference) not in self._compared:
            timing = (subject := self._subject(kernel, reference)).against(self._head)
            if timing.failures or not timing.cells:
                raise Refusal(f"It can't be measured. {' '.join([*timing.failures, *timing.notes][:1])}")
            found.notes += timing.notes
            found.notes += [f"{cell.shape} is too noisy to tell." for cell in worst_first(timing.cells, Finding.UNSURE)]
            self._compared[kernel, reference] = subject, timing.cells
        return self._compared[kernel, reference]

    def _has(self, kernel: str, commit: str) -> bool:
        if kernel in self._steps:
            return self._training(kernel).model.model_type in patch_functions(Package(self._sources(commit)))
        return kernel in kernels_in(self._sources(commit))

    def _differs(self, kernel: str, commit: str) -> bool:
        subject = self._subject(kernel, commit)
        return subject.code_digest(self._sources(commit)) != subject.code_digest(self._head)

    def _subject(self, kernel: str, commit: str) -> Timed:
        if kernel in self._steps:
            return StepSubject(self._lab(commit), kernel, self._training(kernel))
        # Two comparisons a kernel: with the last checked commit, and with the baseline.
        return Subject(self._lab(commit), kernel, self._context.request, among=2 * self._kernels)

    def _lab(self, commit: str) -> Lab:
        if commit not in self._labs:
            self._labs[commit] = self._stack.enter_context(self._context.lab.at(commit))
        return self._labs[commit]
