"""The sweep of the host's sizes as a proposer: a variant within the memory allowed, and one that needs more."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from liger_perf_workflows.judging.speed.guardrails import memory_limit
from liger_perf_workflows.lab.experiments import TRIAL_VARIABLE
from liger_perf_workflows.lab.protocol import ExperimentFailed, Lab
from liger_perf_workflows.lab.readings import Measurement
from liger_perf_workflows.options.kernel_requests import Goal, SearchRequest
from liger_perf_workflows.proposers.host_sizes.callers import left_to_the_op
from liger_perf_workflows.proposers.host_sizes.choices import Choice, with_code
from liger_perf_workflows.proposers.host_sizes.fit import Fitting
from liger_perf_workflows.proposers.host_sizes.formulas import Formula
from liger_perf_workflows.proposers.host_sizes.knobs import Knob, find_knobs
from liger_perf_workflows.proposers.host_sizes.lean_loops import leaner
from liger_perf_workflows.proposers.host_sizes.tiny_calls import unless_tiny
from liger_perf_workflows.revision import Change
from liger_perf_workflows.search.base import Base, base_for
from liger_perf_workflows.search.notebook import Notebook
from liger_perf_workflows.search.ranking import LEAST_GAIN
from liger_perf_workflows.search.records import Variant
from liger_perf_workflows.source.gpu_checks import gpu_condition
from liger_perf_workflows.source.op_files import Project

# In per cent. The variant that shows the price of memory takes the first of these that gains this much more.
_OFFERED_MEMORY = (25, 100)
_WORTH_AN_OFFER = 1.1
_WORTH_LEANER_LOOPS = 1.03
_LEAN_TECHNIQUE = "fewer of a chunk's products alive at once"
_LEAN_HYPOTHESIS = "Scaling them in place, and deleting each after its last use, leaves the memory for more rows."


@dataclass(frozen=True)
class _Fit:
    fitting: Fitting
    formula: Formula

    @property
    def choice(self) -> Choice:
        return self.fitting.knob.choice

    @property
    def showcase(self) -> Measurement:
        """Where the launches change most."""
        measured = filter(None, (self.fitting.measurement(self.formula, case) for case in self.fitting.timed))
        return max(measured, key=lambda each: abs(each.original.launch_count - each.variant.launch_count))


@dataclass(frozen=True)
class _Source:
    project: Project
    fittings: list[Fitting]
    is_lean: bool = False


class HostSweep:
    name = "host-size sweep"

    def propose(self, lab: Lab, notebook: Notebook) -> Iterator[Variant]:
        if not notebook.ranking.allows(self.name):
            return
        request, base = notebook.request, base_for(lab, notebook, self.name)
        try:
            source, fits = _best_source(lab, notebook, base)
            dearer = [] if notebook.search_record.machine.simulated else _dearer(source.fittings, fits, request)
        except ExperimentFailed as failure:
            notebook.note(f"The host's sizes could not be swept. {failure}")
            return
        if source.fittings:
            names = " and ".join(f"`{each.knob.choice.name}`" for each in source.fittings)
            notebook.note(f"The host's choice of {names} decides the number of launches, and was swept.")
            lines = (line for each in source.fittings for line in each.log)
            notebook.attach("sweep_sizes.csv", "\n".join(["shape,size,forward_us,backward_us,peak_bytes", *lines, ""]))
            notebook.note(*(_why_not(each, request) for each in source.fittings if not (fits or dearer)))
        for chosen in filter(None, (fits, dearer)):
            yield self._variant(notebook, base, source, chosen)

    def _variant(self, notebook: Notebook, base: Base, source: _Source, fits: list[_Fit]) -> Variant:
        shapes = notebook.search_record.shapes
        changed = [case for case in shapes.regime if all(fit.fitting.measurement(fit.formula, case) for fit in fits)]
        return base.variant(
            notebook,
            proposer=self.name,
            changes=[
                Change(key=self.name, words="; ".join([*map(_technique, fits), *[_LEAN_TECHNIQUE] * source.is_lean]))
            ],
            hypothesis=" ".join([*dict.fromkeys(map(_hypothesis, fits)), *[_LEAN_HYPOTHESIS] * source.is_lean]),
            sources=with_code(source.project, {fit.choice: _code(fit, source.project, notebook) for fit in fits}),
            witnesses=changed[:1] or [shapes.headline],
        )


def _best_source(lab: Lab, notebook: Notebook, base: Base) -> tuple[_Source, list[_Fit]]:
    """The code as it is, or with leaner loops if the chunks that they make room for are worth their lines."""
    request, project = notebook.request, Project(base.sources, {})
    plain = _Source(project, _fittings(lab, notebook, base, project))
    fits = _fits(plain.fittings, request)
    if plain.fittings and (rewritten := leaner(project)):
        with suppress(ExperimentFailed):
            lean = _Source(rewritten, _fittings(lab, notebook, base, rewritten), is_lean=True)
            if _gain(its := _fits(lean.fittings, request), request) >= _WORTH_LEANER_LOOPS * _gain(fits, request):
                return lean, its
    return plain, fits


def _fittings(lab: Lab, notebook: Notebook, base: Base, project: Project) -> list[Fitting]:
    record, shapes = notebook.search_record, notebook.search_record.shapes
    cases = [shapes.headline, *(case for case in shapes.every if case != shapes.headline)]
    peaks = {case: record.traces.of(case).reading.peak_bytes for case in cases}

    def fitting(knob: Knob) -> Fitting:
        name = knob.choice.name
        tunable = base.patch_to(with_code(project, {knob.choice: f"{name} = {TRIAL_VARIABLE} or {name}"}))
        return Fitting(lab, knob, tunable, [case for case in shapes.regime if case in knob.chosen], peaks)

    knobs = find_knobs(lab, notebook.request.kernel, base, project, cases)
    named = (each.choice.name for each in knobs if left_to_the_op(each, project) is None)
    notebook.note(*(f"`{name}` decides the number of launches, but the caller sets it." for name in named))
    return [fitting(knob) for knob in knobs if _conditions(knob, project, notebook)]


def _fits(fittings: list[Fitting], request: SearchRequest) -> list[_Fit]:
    """Each size is fitted alone, since the buffers of two loops are seldom alive together."""
    found = (_Fit(fitting, formula) for fitting in fittings if (formula := fitting.best(request)))
    return [fit for fit in found if _gain([fit], request) >= 1 + LEAST_GAIN]


def _dearer(fittings: list[Fitting], fits: list[_Fit], request: SearchRequest) -> list[_Fit]:
    if request.goal is Goal.MEMORY or request.extra_memory is not None:
        return []
    for extra in _OFFERED_MEMORY:
        wider = request.model_copy(update={"extra_memory": extra, "goal": Goal.SPEED})
        if _gain(dearer := _fits(fittings, wider), wider) >= _WORTH_AN_OFFER * _gain(fits, wider):
            return dearer
    return []


def _why_not(fitting: Fitting, request: SearchRequest) -> str:
    name, price = fitting.knob.choice.name, fitting.price_of_doubling
    if request.goal is Goal.MEMORY:
        return f"No smaller `{name}` saves {LEAST_GAIN:.0%} of the peak memory and keeps the guardrails."
    if price is None:
        return f"The op doesn't run at every shape with `{name}` doubled."
    cost = f"Doubling `{name}` takes up to {price:z.0%} more memory"
    if price > memory_limit(request):
        return f"{cost}, and {memory_limit(request):.0%} is allowed. `memory=+N%` allows more."
    hint = " `goal=speed` counts the time alone." * (request.goal is not Goal.SPEED)
    return f"{cost}, and no other size gains {LEAST_GAIN:.0%} toward the goal.{hint}"


def _gain(fits: list[_Fit], request: SearchRequest) -> float:
    return math.exp(sum(fit.fitting.gain(fit.formula, request) for fit in fits))


def _conditions(knob: Knob, project: Project, notebook: Notebook) -> list[str]:
    """Empty if the size can't be changed."""
    tensors = (size.partition(".")[0] for size in knob.sizes if "." in size)
    on_this_gpu = gpu_condition(notebook.search_record.machine, next(tensors, None))
    unnamed = left_to_the_op(knob, project)
    return [] if on_this_gpu is None or unnamed is None else [*unnamed, on_this_gpu]


def _code(fit: _Fit, project: Project, notebook: Notebook) -> str:
    name, formula = fit.choice.name, fit.formula
    comments = [_reason(fit), *filter(None, [formula.remark])]
    lines = [*(f"# {comment}" for comment in comments), f"{name} = {formula.code.format(name)}"]
    conditions = [*unless_tiny(formula, fit.fitting.knob), *_conditions(fit.fitting.knob, project, notebook)]
    return f"if {' and '.join(conditions)}:\n" + "\n".join(f"    {line}" for line in lines)


def _technique(fit: _Fit) -> str:
    name = fit.choice.name
    return f"{'larger' if fit.formula.grows else 'smaller'} chunks, with {name} = {fit.formula.code.format(name)}"


def _reason(fit: _Fit) -> str:
    if not fit.formula.grows:
        return "Smaller chunks need smaller buffers."
    measured = fit.showcase
    for product in measured.original.host_work.products:
        if product.count > 1 and product.reads is not None:
            return f"Each chunk reads all of `{measured.case.name_of(product.reads)}` again, so take larger ones."
    return "Each chunk costs launches of its own, so take larger ones."


def _hypothesis(fit: _Fit) -> str:
    measured, chosen = fit.showcase, fit.fitting.knob.chosen[fit.showcase.case]
    bounds = " before the code's own bounds" * fit.choice.is_bounded_later
    passed = " or ".join(f"`{name}`" for name in (*fit.choice.dials, *filter(None, [fit.choice.parameter])))
    kept = f" A call with another {passed} keeps its chunks, even if the default's are now larger."
    return (
        f"{_reason(fit)} At {measured.case.label}, `{fit.choice.name}` goes from {chosen.value} to "
        f"{fit.formula.value(chosen)}{bounds}, and a call from {measured.original.launch_count} launches to "
        f"{measured.variant.launch_count}.{kept * bool(passed and fit.formula.grows)}"
    )
