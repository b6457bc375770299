"""`bench`: a head against its merge base. Each changed file under `src/` is judged, or named as not covered."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby

from liger_perf_workflows.compare.request import CompareRequest
from liger_perf_workflows.compare.stage import side_by_side
from liger_perf_workflows.coverage.places import Place
from liger_perf_workflows.judging.calls.recording import NoCalls
from liger_perf_workflows.judging.preflight import check_family, unknown_kernel
from liger_perf_workflows.judging.verification import Rightness, unreached_in_words, weigh
from liger_perf_workflows.lab.protocol import ExperimentFailed, Lab
from liger_perf_workflows.liger.affected_kernels import Change
from liger_perf_workflows.liger.known_ops import definition_of
from liger_perf_workflows.liger.name_graph import Name, Package
from liger_perf_workflows.liger.paths import is_module, kernel_names, locate
from liger_perf_workflows.options.kernel_requests import KernelRequest
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.regressions import plots
from liger_perf_workflows.regressions.bench.check_run import check_run_of
from liger_perf_workflows.regressions.bench.head_tests import Gates
from liger_perf_workflows.regressions.bench.models import ModelJudge, changed_models
from liger_perf_workflows.regressions.bench.report import BENCH_PLOT, bench_message, plotted_cells
from liger_perf_workflows.regressions.bench.results import Results
from liger_perf_workflows.regressions.bench.scope import Scope, Unit
from liger_perf_workflows.regressions.bench.soundness import soundness
from liger_perf_workflows.regressions.records import Bench, KernelBench, Verdict
from liger_perf_workflows.regressions.requests import BenchRequest
from liger_perf_workflows.regressions.timing import Subject
from liger_perf_workflows.workflow import Next, Outcome, StageContext
from liger_perf_workflows.workspace import Workspace


def bench(context: StageContext[BenchRequest]) -> None:
    """The context's lab is at the merge base."""
    lab, request, span = context.lab, context.request, context.request.pinned
    with lab.at(span.head, trusted=False) as head_lab:
        scope = Scope(Package.of(lab), Package.of(head_lab), span, request.kernels)
        result = _by_reading(scope)
        if scope.needs_a_runner:
            result = _by_running(context, head_lab, scope, result)
    if cells := plotted_cells(result):
        context.workspace.write(BENCH_PLOT, plots.changes(cells, "The head against its merge base", result.machine))
    _save(context.workspace, result)


def after_bench(request: BenchRequest, workspace: Workspace) -> Outcome:
    return _outcome(workspace.load("bench", Bench))


def without_a_runner(base: Package, head: Package, request: BenchRequest) -> Outcome | None:
    """None if some code has to run."""
    result = _by_reading(scope := Scope(base, head, request.pinned, request.kernels))
    return None if scope.needs_a_runner else _outcome(result)


def _outcome(result: Bench) -> Outcome:
    images = [BENCH_PLOT] * bool(plotted_cells(result))
    return Outcome(Next.DONE, bench_message(result), images=images, check_run=check_run_of(result), result=result)


def _by_reading(scope: Scope) -> Bench:
    """What is known before anything runs. Refuses a named kernel that neither commit has."""
    for kernel in scope.named:
        if not any(locate(kernel, each).own for each in (scope.base, scope.head)):
            raise unknown_kernel(kernel, kernel_names(scope.head))
    ends = {"base": scope.span.commits[0], "head": scope.span.head}
    return Bench(**ends, not_covered=scope.out_of_reach, exempt=scope.exempt, left_out=scope.left_out)


def _by_running(context: StageContext[BenchRequest], head_lab: Lab, scope: Scope, result: Bench) -> Bench:
    lab, units = context.lab, scope.units
    if not (kernels := kernel_names(scope.base)):
        raise Refusal(f"The base, {lab.commit[:12]}, has no kernel.")
    context.observer.step("Importing the package", 0, len(units))
    # The head's word on the machine is not taken.
    machine = lab.machine(min(kernels, key=lambda kernel: all(unit.name != kernel for unit in units)))
    check_family(machine, context.request.gpu)
    found = soundness(scope, lab, head_lab)
    units = [unit for unit in units if locate(unit.name, scope.head).main not in found.unimportable]
    result = result.model_copy(
        update={
            "machine": machine,
            "notes": list(filter(None, [lab.isolation_warning])),
            "faults": found.faults,
            "withdrawn": sorted(found.withdrawn),
            "not_covered": result.not_covered | found.unimportable,
            "unfinished": [unit.name for unit in units],
        }
    )
    if found.faults:
        return result
    unreached = {number: place for number, place in enumerate(scope.places) if number not in found.reached}
    changed, models = changed_models(scope), list[KernelBench]()
    for done, model in enumerate(changed):
        doing = f"Judging a small {model.model_type}, {done + 1} of {len(changed)} models"
        context.observer.step(doing, done, len(changed))
        models.append(ModelJudge(lab, scope, unreached).judged(model))
    judge = _Judge(context, head_lab, scope, Gates(scope, lab, head_lab), unreached)
    for done, unit in enumerate(units):
        _save(context.workspace, result)
        context.observer.step(f"Judging {unit.name}, {done + 1} of {len(units)}{_so_far(result)}", done, len(units))
        judged = [*result.kernels, judge.judged(unit)]
        result = result.model_copy(update={"kernels": judged, "unfinished": result.unfinished[1:]})
    result = _with_gaps(result, scope, units, list(unreached.values()))
    return result.model_copy(update={"kernels": [*models, *result.kernels]})


@dataclass(frozen=True)
class _Judge:
    context: StageContext[BenchRequest]
    head_lab: Lab
    scope: Scope
    gates: Gates
    unreached: dict[int, Place]
    given_up: set[tuple[str, Name]] = field(default_factory=set)

    def judged(self, unit: Unit) -> KernelBench:
        judged = KernelBench(kernel=unit.name, change=unit.change)
        if unit.change is Change.REMOVED:
            return judged
        has_places = any(map(unit.holds, self.scope.places))
        # Sizes that were asked for are a kernel's.
        request = KernelRequest(subject=self.context.request.kernel) if is_module(unit.name) else self.context.request
        results = Results(self.scope, unit, self.head_lab, request, self.unreached, self.given_up)
        try:
            judged = self._new(judged, results) if unit.change is Change.NEW else self._changed(judged, results)
        except Refusal as obstacle:
            judged = _adding(_with_results(judged, results), obstacles=[str(obstacle)])
        if self.scope.span.with_tests:
            judged = self._tested(judged, unit)
        if not (judged.verification or has_places or judged.obstacles):
            return _adding(judged, obstacles=["No test calls it on this runner."])
        return judged

    def _changed(self, judged: KernelBench, results: Results) -> KernelBench:
        unit, head, timed = (
            results.unit,
            self.scope.head.by_path,
            [u for u in self.scope.units if not is_module(u.name)],
        )
        subject = Subject(self.context.lab, unit.name, results.request, among=len(timed))
        if is_module(unit.name):
            subject.ops = [
                name for name in unit.entries if self.scope.base.meaning((locate(unit.name, subject.lab).main, name))
            ]
            with suppress(NoCalls):
                if subject.ops:
                    results.against_the_base(subject)
            return _with_results(judged, results)
        subject.patch_to(head)
        results.against_the_base(subject)
        judged = _with_results(judged, results)
        # A wrong kernel is timed too, if it runs: its author should hear of a slowdown at the same time.
        timing = subject.against(head, persist=not judged.fault)
        judged = judged.model_copy(update={"cells": timing.cells, "failures": timing.failures})
        return _adding(judged, notes=timing.notes, obstacles=["No shape could be measured."] * (not timing.cells))

    def _new(self, judged: KernelBench, results: Results) -> KernelBench:
        if is_module(judged.kernel):
            return judged
        results.against_pytorch()
        judged = _with_results(judged, results)
        if not (judged.verification and results.at_the_head):
            return _adding(judged, notes=["No PyTorch version of it is known, so only its tests vouch for it."])
        if judged.fault or self.head_lab.machine(judged.kernel).simulated:
            return judged
        sizes = CompareRequest(subject=judged.kernel, model=results.request.model, shape=results.request.shape)
        timed = side_by_side(self.head_lab, definition_of(judged.kernel, results.at_the_head), sizes)
        return judged.model_copy(update={"side_by_side": timed})

    def _tested(self, judged: KernelBench, unit: Unit) -> KernelBench:
        try:
            reached = [] if judged.fault else self.gates.reached(unit, self.unreached)
            # Tests that never get to a file's code say nothing about it.
            files = self.gates.gating(unit) if reached or judged.verification or not is_module(unit.name) else []
            gate = self.gates.run(unit, files) if files else None
        except ExperimentFailed as failure:
            return _adding(judged, obstacles=[f"Its tests did not finish. {failure}"])
        for number in reached:
            del self.unreached[number]
        notes = ["No test of it passed." if files else "No test calls it."] * (not (gate and gate.passed))
        return _adding(judged.model_copy(update={"gate": gate}), notes=notes * (not is_module(unit.name)))


def _with_results(judged: KernelBench, results: Results) -> KernelBench:
    if not results.checks:
        return judged
    verification = weigh(results.checks)
    judged = judged.model_copy(update={"verification": verification, **results.findings()})
    doubts = [verification.reason] * (verification.verdict is Rightness.UNKNOWN)
    return _adding(judged, notes=results.notes, obstacles=doubts)


def _adding(judged: KernelBench, **more: list[str]) -> KernelBench:
    return judged.model_copy(
        update={name: list(dict.fromkeys(getattr(judged, name) + its)) for name, its in more.items()}
    )


def _with_gaps(result: Bench, scope: Scope, units: list[Unit], gaps: list[Place]) -> Bench:
    """Last, since what one kernel's cases miss of a shared file, another's may reach."""
    stopped = [unit for unit, judged in zip(units, result.kernels, strict=True) if judged.fault]
    gaps = [gap for gap in gaps if gap.path not in result.not_covered and not any(unit.holds(gap) for unit in stopped)]
    by_path = groupby(sorted(gaps, key=lambda gap: gap.path), key=lambda gap: gap.path)
    not_covered, kernels = {path: unreached_in_words(list(its)) for path, its in by_path}, []
    for unit, judged in zip(units, result.kernels, strict=True):
        own = [gap for gap in gaps if unit.holds(gap) and gap.path in locate(unit.name, scope.head).own]
        kernels.append(_adding(judged, obstacles=[unreached_in_words(own)] * bool(own)))
    return result.model_copy(update={"kernels": kernels, "not_covered": result.not_covered | not_covered})


def _so_far(result: Bench) -> str:
    fine = Counter(each.verdict for each in result.kernels)[Verdict.FINE]
    others = sorted((each for each in result.kernels if each.verdict is not Verdict.FINE), key=lambda e: e.verdict.rank)
    found = [*[f"{fine} fine"] * bool(fine), *(f"{each.kernel}: {each.verdict}" for each in others)]
    return f". So far: {'; '.join(found)}" * bool(found)


def _save(workspace: Workspace, result: Bench) -> None:
    workspace.save("bench", result)
    workspace.write("bench.md", bench_message(result))
