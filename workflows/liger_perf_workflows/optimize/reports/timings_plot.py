"""The paired timings as a picture: original, optimized and PyTorch side by side."""

import io
from collections.abc import Callable
from typing import TYPE_CHECKING

from liger_perf_workflows.judging import wording
from liger_perf_workflows.judging.speed.ratios import speedup
from liger_perf_workflows.lab.readings import Measurement, Reading
from liger_perf_workflows.request import Pass
from liger_perf_workflows.search.ranking import Ranking
from liger_perf_workflows.search.records import Report

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SERIES: dict[str, tuple[str, Callable[[Measurement], Reading | None]]] = {
    "PyTorch": ("#b8bcc4", lambda each: each.pytorch),
    "Liger, original": ("#4c78a8", lambda each: each.original),
    "Liger, optimized": ("#f58518", lambda each: each.variant),
}


def paired_plot(ranking: Ranking, report: Report) -> bytes:
    from matplotlib.figure import Figure  # Late: the bot installs without it.

    which = ranking.request.scope.timed_pass
    figure = Figure(figsize=(11, 4.6), dpi=110, layout="constrained")
    times, speedups = figure.subplots(1, 2)
    _draw_times(times, ranking.in_regime(report.measurements), which)
    _draw_speedups(speedups, report.measurements, which)
    figure.suptitle(f"{ranking.request.kernel}, {wording.PASS_NAMES[which]}, on {report.machine.gpu}")
    image = io.BytesIO()
    figure.savefig(image, format="png")
    return image.getvalue()


def _draw_times(axes: "Axes", measurements: list[Measurement], which: Pass) -> None:
    series = {name: its for name, its in _SERIES.items() if any(map(its[1], measurements))}
    width = 0.86 / len(series)
    for slot, (name, (colour, pick)) in enumerate(series.items()):
        costs = {index: reading.cost(which) for index, each in enumerate(measurements) if (reading := pick(each))}
        places = [index + (slot - (len(series) - 1) / 2) * width for index in costs]
        axes.bar_label(axes.bar(places, list(costs.values()), width, label=name, color=colour), fmt="%.0f", fontsize=8)
    axes.set_xticks(range(len(measurements)), [each.case.label.replace(" ", "\n") for each in measurements])
    axes.set_ylabel("GPU time (µs), lower is better")
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)


def _draw_speedups(axes: "Axes", measurements: list[Measurement], which: Pass) -> None:
    ordered = sorted(measurements, key=lambda each: (each.case.width, each.case.rows))
    ratios = [speedup(each, which) for each in ordered]
    margins = [[ratio.value - ratio.low for ratio in ratios], [ratio.high - ratio.value for ratio in ratios]]
    axes.errorbar([ratio.value for ratio in ratios], range(len(ordered)), xerr=margins, fmt="o", color="#f58518")
    axes.axvline(1, color="#4c78a8", linewidth=1)
    axes.set_yticks(range(len(ordered)), [each.case.label for each in ordered], fontsize=8)
    axes.invert_yaxis()
    axes.grid(color="#eeeeee")
    axes.set_xlabel("Speed-up over the original at every shape (95% interval)")
    axes.spines[["top", "right"]].set_visible(False)
