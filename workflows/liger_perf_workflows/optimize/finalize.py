"""The last stage: the approved diff, checked and timed again on a fresh checkout."""

import math
from functools import partial

from liger_perf_workflows.cases.model import Training
from liger_perf_workflows.judging import wording
from liger_perf_workflows.judging.liger_tests import gate_objection, run_gate
from liger_perf_workflows.judging.preflight import preflight
from liger_perf_workflows.judging.speed.guardrails import first_breach, measure_and_confirm
from liger_perf_workflows.judging.speed.ratios import Ratio
from liger_perf_workflows.judging.stress.plan import sanitizer_cases
from liger_perf_workflows.judging.verification import sanitize
from liger_perf_workflows.lab.protocol import ExperimentFailed
from liger_perf_workflows.liger.known_ops import definition_of
from liger_perf_workflows.liger.paths import content_of
from liger_perf_workflows.optimize import script_runs
from liger_perf_workflows.optimize.reports.final import report_message
from liger_perf_workflows.optimize.reports.timings_plot import paired_plot
from liger_perf_workflows.options.kernel_requests import Goal, SearchRequest
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.search.evaluate import objection, verify_fully
from liger_perf_workflows.search.ranking import LEAST_GAIN, Ranking
from liger_perf_workflows.search.records import Profile, Report, SearchRecord, Variant
from liger_perf_workflows.training.savings import saving_in, saving_of
from liger_perf_workflows.training.setup import NO_LONGER_FITS
from liger_perf_workflows.workflow import StageContext
from liger_perf_workflows.workspace import Workspace

_STEPS = 5
_ROUNDS = 40
_PAIRED_PLOT = "plots/paired.png"
_PASSED = "passed_checks"


def finalize(
    context: StageContext[SearchRequest], training: Training | None = None, most_growth: float = math.inf
) -> None:
    """`training` is the step in which to measure the saving. Without one, a model that calls the op is found.

    `most_growth` is the share by which that step's peak memory may grow.
    """
    profile = context.workspace.load("profile", Profile)
    ranking = Ranking(context.request, context.workspace.load("comparison", SearchRecord))
    variant = _approved(context, ranking)
    if _was_wrong(context.workspace, variant):
        return
    context.observer.step(f"Verifying {variant.name} on a fresh checkout", 0, _STEPS)
    machine, searched_on = preflight(context.lab, context.request), ranking.search_record.machine
    if (machine.capability, machine.simulated) != (searched_on.capability, searched_on.simulated):
        raise Refusal(f"The search ran on {searched_on.gpu}, but this runner has {machine.gpu}.")

    if variant.written_by_model and not context.lab.runs_untrusted_code:
        raise Refusal(f"{variant.name} was written by a model, so it won't run here. {context.lab.isolation_warning}")

    report = _with_passed_checks(context.workspace, Report(machine=machine, variant=variant.name, patch=variant.patch))
    for step in (_verify, _sanitize, _test, _time, partial(_time_a_step, training, most_growth), _plot):
        if (report := step(context, profile, ranking, variant, report)).failure:
            break
        if step in (_verify, _sanitize, _test):
            context.workspace.save(_PASSED, report)
            context.observer.saved()
    context.workspace.save("report", report)
    context.workspace.forget(_PASSED)
    context.workspace.write("report.md", report_message(ranking, profile, report))


def _was_wrong(workspace: Workspace, variant: Variant) -> bool:
    """That verdict stands when another runner takes the stage over."""
    if (report := workspace.find("report", Report)) is None:
        return False
    return (report.variant, report.patch) == (variant.name, variant.patch) and report.shows_wrong_results


def _with_passed_checks(workspace: Workspace, report: Report) -> Report:
    """Those of an attempt that was stopped. Times are always taken anew."""
    earlier = workspace.find(_PASSED, Report) or report
    holds = earlier.patch == report.patch and earlier.machine.compiles_like(report.machine)
    return earlier.model_copy(update={"machine": report.machine, "variant": report.variant}) if holds else report


def _approved(context: StageContext[SearchRequest], ranking: Ranking) -> Variant:
    approval = context.approval
    for variant in ranking.search_record.variants:
        if approval and (variant.name, variant.patch.digest) == (approval.variant, approval.digest):
            return variant
    raise Refusal("The approved diff is not among this job's variants.")


def _verify(
    context: StageContext[SearchRequest], profile: Profile, ranking: Ranking, variant: Variant, report: Report
) -> Report:
    if path := variant.patch.first_stale(partial(content_of, context.lab)):
        raise Refusal(f"`{path}` has changed since the snapshot that {variant.name} was made from.")
    if context.lab.restyle(variant.patch) != variant.patch:
        return report.model_copy(update={"failure": "This runner's style check would change the approved diff."})
    verification = report.verification or verify_fully(context.lab, variant, ranking, profile.casebook)
    return report.model_copy(
        update={"verification": verification, "failure": objection(verification, ranking, variant)}
    )


def _sanitize(
    context: StageContext[SearchRequest], profile: Profile, ranking: Ranking, variant: Variant, report: Report
) -> Report:
    if report.machine.simulated or report.sanitized:
        return report
    context.observer.step("Running compute-sanitizer", 0, _STEPS)
    shapes = ranking.search_record.shapes
    cases = sanitizer_cases(
        [shapes.every[index] for index in variant.witnesses], shapes, profile.casebook, report.machine
    )
    sanitized = sanitize(context.lab, context.request.kernel, variant.patch, cases)
    failure = f"compute-sanitizer finds a fault that the original doesn't have: {sanitized.fault}." * bool(
        sanitized.fault
    )
    return report.model_copy(update={"sanitized": sanitized, "failure": failure})


def _test(
    context: StageContext[SearchRequest], profile: Profile, ranking: Ranking, variant: Variant, report: Report
) -> Report:
    context.observer.step("Running Liger's test file", 1, _STEPS)
    gate = report.gate or run_gate(context.lab, context.request.kernel, variant.patch)
    return report.model_copy(update={"gate": gate, "failure": gate_objection(gate, context.request.kernel)})


def _time(
    context: StageContext[SearchRequest], profile: Profile, ranking: Ranking, variant: Variant, report: Report
) -> Report:
    context.observer.step(f"Measuring {variant.name} again", 2, _STEPS)
    request = context.request
    pytorch = None if report.machine.simulated else definition_of(request.kernel, profile.casebook).pytorch_to_time
    shapes = ranking.search_record.shapes
    measurements = measure_and_confirm(context.lab, variant.patch, shapes, request, rounds=_ROUNDS, pytorch=pytorch)
    failure = ""
    if breach := first_breach(measurements, request):
        failure = f"Measured again, it breaks a guardrail: {breach}."
    elif not ranking.clears_the_bar(measurements):
        failure = f"Measured again, it no longer gains {LEAST_GAIN:.0%} ({ranking.gain(measurements).value:.3f}×)."
    notes = wording.throttling(each.variant for each in measurements)
    return report.model_copy(update={"measurements": measurements, "failure": failure, "notes": notes})


def _time_a_step(
    training: Training | None,
    most_growth: float,
    context: StageContext[SearchRequest],
    profile: Profile,
    ranking: Ranking,
    variant: Variant,
    report: Report,
) -> Report:
    context.observer.step("Measuring a training step", 3, _STEPS)
    lab, request = context.lab, context.request
    if training and not report.machine.simulated:
        saving = saving_in(lab, training, variant.patch)
        if not (saving.pair or saving.fault):
            raise Refusal(NO_LONGER_FITS)
    else:
        saving = saving_of(lab, request.kernel, variant.patch, request.model)
    failure = _slowdown(saving.pair.speedup()) if saving.pair and request.goal is not Goal.MEMORY else ""
    if saving.pair and saving.pair.memory_growth > most_growth:
        failure = f"By itself it adds {saving.pair.memory_growth:.1%} to the step's peak memory, over the limit."
    return report.model_copy(update={"saving": saving, "failure": saving.fault or failure})


def _slowdown(step: Ratio) -> str:
    """A slowdown that is only likely counts if it is large."""
    if step.verdict == "slower":
        return f"It makes a training step slower: {wording.times_with_interval(step)}."
    is_likely = step.worse_by > max(LEAST_GAIN, step.margin / 2)
    return f"It may make a training step slower: {wording.times_with_interval(step)}." * is_likely


def _plot(
    context: StageContext[SearchRequest], profile: Profile, ranking: Ranking, variant: Variant, report: Report
) -> Report:
    if report.machine.simulated:
        return report
    context.observer.step("Drawing the plots", 4, _STEPS)
    context.workspace.write(_PAIRED_PLOT, paired_plot(ranking, report))
    plots, notes = [_PAIRED_PLOT], list(report.notes)
    names = (script_runs.ORIGINAL, variant.name)
    if script_runs.wanted(context, report.machine) and not script_runs.has_results(context, *names):
        notes += script_runs.run_beside_original(context, profile, [variant])
    if script_runs.has_results(context, *names):
        try:
            plots += script_runs.plot(context, variant.name)
        except ExperimentFailed as failure:
            notes.append(f"Liger's visualizer failed. {failure}")
    return report.model_copy(update={"plots": plots, "notes": notes})
