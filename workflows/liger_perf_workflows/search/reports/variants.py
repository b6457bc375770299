"""The variants beside PyTorch: in a small table, and with every figure."""

from statistics import median

from liger_perf_workflows.judging import wording
from liger_perf_workflows.judging.speed.ratios import Ratio, geometric_mean, memory_saving, speedup, traffic_saving
from liger_perf_workflows.lab.readings import Measurement, Reading
from liger_perf_workflows.request import Pass
from liger_perf_workflows.search.ranking import LEAST_GAIN, Ranking
from liger_perf_workflows.search.records import GUARDRAIL, Variant
from liger_perf_workflows.search.reports import tables
from liger_perf_workflows.text import markdown

_NONE = "–"
_PASSES = {Pass.FORWARD: "Forward", Pass.BACKWARD: "Backward", Pass.FULL: "Both"}
_TIMED = ["Worst shape", "Time", "Share of limit", "Peak memory, worst"]
_COUNTED = [*tables.COUNTS, "Peak memory, worst"]
_LONGEST_CHANGE = 70
_NOTABLE_HOST_TIME = 0.02


def summary_table(ranking: Ranking) -> str:
    """The few columns that a decision needs."""
    record, which = ranking.search_record, ranking.request.scope.timed_pass

    def figures(judged: list[Measurement], every: list[Measurement]) -> list[str]:
        if not judged:
            return [_NONE, _NONE]
        memory = wording.growth(min(map(memory_saving, every), key=lambda each: each.log))
        if record.machine.simulated:
            return [wording.growth(geometric_mean(map(traffic_saving, judged))), memory]
        return [wording.times_with_interval(mean_speedup(judged, which)), memory]

    def row(variant: Variant) -> list[str]:
        change = markdown.text(wording.cut(_change(variant), _LONGEST_CHANGE)) + _by_whom(variant)
        cells = figures(ranking.in_regime(variant.measurements), variant.measurements)
        return [markdown.text(variant.name), change, *cells, _short_verdict(ranking, variant)]

    rows = [row(each) for each in ranking.offered]
    for name, its in _pytorch_as_variants(ranking).items():
        rows.append([name, f"at {markdown.text(its.case.label)} only", *figures([its], [its]), _NONE])
    gain = "Bytes moved, mean" if record.machine.simulated else "Speed-up (95% interval)"
    return markdown.table(["Variant", "Change", gain, "Peak memory", "Verdict"], rows) if rows else ""


def variants_table(ranking: Ranking) -> str:
    passes = [name + " (95% interval)" * (each is ranking.request.scope.timed_pass) for each, name in _PASSES.items()]
    columns = _COUNTED if ranking.search_record.machine.simulated else [*passes, *_TIMED]

    def row(variant: Variant) -> list[str]:
        cells = _variant_cells(ranking, variant) if variant.measurements else [_NONE] * len(columns)
        change, lines = markdown.text(_change(variant)) + _by_whom(variant), str(variant.patch.lines_changed)
        return [markdown.text(variant.name), change, *cells, lines, verdict_on(ranking, variant)]

    original = ["original", _NONE, *_original_cells(ranking), _NONE, _NONE]
    rows = [original, *map(row, ranking.search_record.variants), *_pytorch_rows(ranking)]
    return markdown.table(["Variant", "Change", *columns, "Lines", "Verdict"], rows)


def legend(ranking: Ranking) -> str:
    shapes, request = ranking.search_record.shapes, ranking.request
    where = "as geometric means over" if shapes.regime[1:] else "at"
    return (
        f"Speed-ups are in GPU time, {where} {wording.regime(shapes)}. The worst figures are over all "
        f"{len(shapes.every)} shapes. The time and the share of the limit are those of "
        f"{wording.PASS_NAMES[request.scope.timed_pass]} at {markdown.text(shapes.headline.label)}. "
        f"Variants are ranked by {wording.goal(request)}{wording.models_too(shapes)}."
    )


def torch_compile_note(ranking: Ranking, measurements: list[Measurement]) -> str:
    """Says so where torch.compile gains more than these measurements do. Each is against its own original."""
    timed, which = ranking.search_record.pytorch_timings, ranking.request.scope.timed_pass
    if timed is None or timed.compiled is None:
        return ""
    theirs = speedup(timed.model_copy(update={"variant": timed.compiled}), which)
    ours = speedup(ranking.at_the_headline(measurements), which)
    if theirs.low <= ours.high:
        return ""
    memory = wording.growth(memory_saving(timed.model_copy(update={"variant": timed.compiled})))
    return (
        f"At {markdown.text(timed.case.label)}, torch.compile of the PyTorch version is faster still: "
        f"{wording.times(theirs)} against {wording.times(ours)} (its peak memory: {memory})."
    )


def added_host_time_note(change: str, measurements: list[Measurement]) -> str:
    added = [each.variant.host_cost / each.control.host_cost - 1 for each in measurements if each.control.host_cost]
    if not added or median(added) < _NOTABLE_HOST_TIME:
        return ""
    return f"{change} adds about {median(added):.0%} to the host's time for a call."


def verdict_on(ranking: Ranking, variant: Variant) -> str:
    if variant.rejection:
        return f"Rejected. {markdown.text(variant.rejection)}"
    if variant not in ranking.offered:
        return "From before the revision"
    if not ranking.is_current(variant):
        return "Judged by an earlier attempt, so not ranked"
    if variant == ranking.winner and variant.verification is None:
        return "Leads, and has yet to be verified in full"
    if variant == ranking.winner:
        return "**Offered**, untimed" if ranking.search_record.machine.simulated else "**Winner**"
    if ranking.may_win(variant):
        return "Passes"
    if ranking.search_record.machine.simulated:
        return "Counts no better"
    ratio = ranking.gain(variant.measurements)
    if ratio.value >= 1 + LEAST_GAIN:
        return "Can't tell it from the original"
    return f"Gains under {LEAST_GAIN:.0%}" if ratio.verdict != "slower" else "Worse than the original"


def mean_speedup(measurements: list[Measurement], which: Pass) -> Ratio:
    return geometric_mean(speedup(each, which) for each in measurements)


def _change(variant: Variant) -> str:
    return f"{variant.builds_on}, and {variant.technique}" if variant.builds_on else variant.technique


def _by_whom(variant: Variant) -> str:
    return " (written by a model)" * variant.written_by_model


def _short_verdict(ranking: Ranking, variant: Variant) -> str:
    if variant.needs_memory:
        return "Rejected for its memory"
    if variant.rejection.startswith(GUARDRAIL):
        return "Rejected: worse at some shape"
    if variant.rejection:
        return "Rejected: wrong" if variant.rejection.startswith("Wrong") else "Rejected"
    return verdict_on(ranking, variant)


def _original_cells(ranking: Ranking) -> list[str]:
    reading = ranking.reading(None, ranking.search_record.shapes.headline)
    if leader := ranking.leader:
        # As timed beside the leader, so that the two times give its speed-up.
        reading = ranking.at_the_headline(leader.measurements).original
    speedups = ["1.00×", "1.00×", "1.00×", _NONE] if reading.timed else []
    return [*speedups, *_at_the_headline(ranking, reading), _NONE]


def _variant_cells(ranking: Ranking, variant: Variant) -> list[str]:
    reading = ranking.reading(variant, ranking.search_record.shapes.headline)
    memory = wording.growth(min(map(memory_saving, variant.measurements), key=lambda each: each.log))
    if not reading.timed:
        return [*_at_the_headline(ranking, reading), memory]
    which = ranking.request.scope.timed_pass
    worst = min(variant.measurements, key=lambda each: speedup(each, which).log)
    return [
        *_speedups(ranking.in_regime(variant.measurements), which),
        f"{wording.times(speedup(worst, which))} at {markdown.text(worst.case.label.rpartition(' ')[0])}",
        # A speed-up is against the original of its own attempt, but a time would invite comparison with this one's.
        *(_at_the_headline(ranking, reading) if ranking.is_current(variant) else [_NONE, _NONE]),
        memory,
    ]


def _pytorch_as_variants(ranking: Ranking) -> dict[str, Measurement]:
    if (timed := ranking.search_record.pytorch_timings) is None:
        return {}
    readings = {"PyTorch": timed.pytorch, "torch.compile": timed.compiled}
    return {name: timed.model_copy(update={"variant": its}) for name, its in readings.items() if its}


def _pytorch_rows(ranking: Ranking) -> list[list[str]]:
    def row(name: str, timed: Measurement) -> list[str]:
        cells = [
            *_speedups([timed], ranking.request.scope.timed_pass),
            _NONE,
            *_at_the_headline(ranking, timed.variant),
        ]
        where = f"at {markdown.text(timed.case.label)} only"
        return [name, where, *cells, wording.growth(memory_saving(timed)), _NONE, _NONE]

    return [row(name, its) for name, its in _pytorch_as_variants(ranking).items()]


def _speedups(measurements: list[Measurement], judged: Pass) -> list[str]:
    return [
        (wording.times_with_interval if each is judged else wording.times)(mean_speedup(measurements, each))
        for each in _PASSES
    ]


def _at_the_headline(ranking: Ranking, reading: Reading) -> list[str]:
    if not reading.timed:
        return tables.counts(reading)
    search_record, which = ranking.search_record, ranking.request.scope.timed_pass
    share = search_record.traces.share_of_limit(search_record.shapes.headline, reading, which)
    return [wording.microseconds(reading.cost(which)), wording.percent(share)]
