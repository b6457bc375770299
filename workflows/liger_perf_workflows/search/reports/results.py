"""The search's message, for `comparison.md` and the second checkpoint."""

from liger_perf_workflows.judging import wording
from liger_perf_workflows.judging.speed.ratios import gain, geometric_mean, host_gain, memory_saving, speedup
from liger_perf_workflows.lab.readings import Measurement
from liger_perf_workflows.options.kernel_requests import Goal
from liger_perf_workflows.request import Pass
from liger_perf_workflows.revision import numbered
from liger_perf_workflows.search.ranking import LEAST_GAIN, Ranking
from liger_perf_workflows.search.records import Profile, Variant
from liger_perf_workflows.search.reports import tables
from liger_perf_workflows.search.reports.counted_gains import counted_gains
from liger_perf_workflows.search.reports.llm_use import failed_calls, model_note
from liger_perf_workflows.search.reports.memory_offer import memory_offer
from liger_perf_workflows.search.reports.profile import limit_statement
from liger_perf_workflows.search.reports.variants import (
    legend,
    mean_speedup,
    summary_table,
    torch_compile_note,
    variants_table,
)
from liger_perf_workflows.text import markdown

# A gain outside the regime that is worth a job of its own.
_NOTABLE_GAIN = 1.05


def search_message(ranking: Ranking, profile: Profile) -> str:
    search_record, winner = ranking.search_record, ranking.winner
    shown = winner or next(iter(_ranked(ranking)), None)
    which = ranking.request.scope.timed_pass
    method = "" if search_record.machine.simulated else legend(ranking)
    every_shape = tables.before_and_after(shown.measurements, which) if shown else ""
    every_figure = variants_table(ranking) * bool(search_record.variants or search_record.pytorch_timings)
    stop = f"The search stopped because {search_record.stop}."
    return markdown.paragraphs(
        f"**{_headline(ranking)}**",
        summary_table(ranking),
        wording.DRY_RUN * search_record.machine.simulated,
        torch_compile_note(ranking, winner.measurements) if winner else "",
        target_note(ranking, ranking.leader),
        memory_offer(ranking),
        "" if winner else _gain_elsewhere(ranking, profile),
        model_note(search_record),
        *(_diff(ranking, each) for each in [winner] if each),
        *(_diff(ranking, each) for each in search_record.variants if each != winner and ranking.may_win(each)),
        markdown.details("Every figure, and each verdict's reason", markdown.paragraphs(every_figure, method, stop)),
        markdown.details(f"{markdown.text(shown.name)} at every shape", every_shape) if shown else "",
        markdown.details("Notes", _notes(ranking, profile)),
    )


def achievement(ranking: Ranking, measurements: list[Measurement]) -> str:
    """A clause such as "makes forward plus backward 1.11× faster over …"."""
    request, shapes, regime = ranking.request, ranking.search_record.shapes, ranking.in_regime(measurements)
    if ranking.search_record.machine.simulated:
        return counted_gains(ranking, measurements)
    if request.goal is Goal.MEMORY:
        saved = -geometric_mean(map(memory_saving, regime)).worse_by
        return f"cuts peak memory by {saved:.1%} at {wording.regime(shapes)}"
    which = request.scope.timed_pass
    largest = ranking.at_the_headline(measurements)
    best, mean = wording.times(speedup(largest, which)), wording.times(mean_speedup(regime, which))
    overall = f", and {mean} over the {len(regime)} shapes tuned for" if regime[1:] else ""
    if models := ranking.among(measurements, shapes.models):
        overall += f". Across the registry's other models, it is {wording.times(mean_speedup(models, which))}"
    on_the_host = geometric_mean(map(host_gain, regime))
    if which is Pass.FULL and on_the_host.log > max(mean_speedup(regime, which).log, 0):
        return (
            f"takes less time on the host, which makes a call {wording.times(on_the_host)} faster at "
            f"{wording.regime(shapes)}. Its speed-up in GPU time is {mean}"
        )
    return f"makes {wording.PASS_NAMES[which]} {best} faster at {wording.shape(largest.case)}{overall}"


def target_note(ranking: Ranking, variant: Variant | None) -> str:
    if (target := ranking.request.target) is None:
        return ""
    where = wording.regime(
        ranking.search_record.shapes.model_copy(update={"regime": ranking.search_record.shapes.target})
    )
    wanted = f"The target, {wording.PASS_NAMES[target.pass_]} under {target.below:g} {target.unit} at {where},"
    if (worst := ranking.worst_for_target(variant)) is None:
        return f"{wanted} can't be checked in a dry run."
    who = markdown.text(variant.name) if variant else "the original"
    return f"{wanted} is {'met' if ranking.target_met(variant) else 'not met'}: {who} takes {worst:.3g} {target.unit}."


def _diff(ranking: Ranking, variant: Variant) -> str:
    patch, changes = variant.patch, numbered(ranking.changes_of(variant))
    summary = f"The diff of {markdown.text(variant.name)} ({patch.lines_changed} lines, {patch.digest[:12]})"
    return markdown.details(summary, markdown.paragraphs(changes, markdown.block(patch.diff, "diff")))


def _ranked(ranking: Ranking) -> list[Variant]:
    return [each for each in ranking.search_record.variants if ranking.is_current(each) and not each.rejection]


def _headline(ranking: Ranking) -> str:
    request, search_record = ranking.request, ranking.search_record
    if winner := ranking.winner:
        claim, revised = achievement(ranking, winner.measurements), markdown.text(search_record.revised or "")
        if ranking.is_unrevised:
            claim = f"is {revised} unchanged, since no revised variant passes and gains. It {claim}"
        return f"{markdown.code(request.kernel)}: {markdown.text(winner.name)} {claim}."
    gains = "counts better" if search_record.machine.simulated else f"gains {LEAST_GAIN:.0%}"
    # The table may show a large gain for one that was rejected.
    passes = "both passes the checks and " * any(each.rejection for each in search_record.variants)
    nothing = f"No variant {passes}{gains}" if search_record.variants else "There is no variant to offer"
    if search_record.machine.simulated:
        return f"{nothing} for {markdown.code(request.kernel)}, so no pull request follows."
    which, case = request.scope.timed_pass, search_record.shapes.headline
    statement = limit_statement(request.kernel, search_record.traces, case, which, search_record.machine.gpu)
    return f"{nothing}, so no pull request follows. {statement}."


def _gain_elsewhere(ranking: Ranking, profile: Profile) -> str:
    request = ranking.request
    found = [
        (gain(each, request), variant, each.case)
        for variant in _ranked(ranking)
        for each in variant.measurements
        if each.original.timed and each.case.origin in profile.casebook.script.by_model
    ]
    if not (notable := [each for each in found if each[0].low > _NOTABLE_GAIN]):
        return ""
    ratio, variant, case = max(notable, key=lambda each: each[0].log)
    return (
        f"Outside these shapes, {markdown.text(variant.name)} gains {wording.times(ratio)} at {wording.shape(case)}. "
        f"To tune for that, run again with {markdown.code(f'model={case.origin}')}."
    )


def _notes(ranking: Ranking, profile: Profile) -> str:
    search_record = ranking.search_record
    notes = [*search_record.notes, *(f"{variant.name}: {variant.hypothesis}" for variant in search_record.variants)]
    notes += failed_calls(search_record.llm_use)
    if (winner := ranking.winner) and winner.verification:
        notes.append(
            f"{winner.name} matches the original on {winner.verification.cases} cases, and each edited line ran."
        )
    return "\n".join(
        filter(None, [wording.bullets(notes), f"- {wording.toolchain(search_record.machine, profile.commit)}."])
    )
