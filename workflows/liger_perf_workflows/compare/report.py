"""The providers side by side, as a table and as a picture."""

import io
from collections import Counter
from collections.abc import Callable, Iterator

from liger_perf_workflows.compare.records import ProviderFigures, SideBySide, Size
from liger_perf_workflows.compare.request import SweepMode
from liger_perf_workflows.judging import wording
from liger_perf_workflows.liger.providers import TITLES
from liger_perf_workflows.text import markdown

PLOT = "plots/compare.png"
_COLOURS = dict(zip(TITLES, ("#b8bcc4", "#72b7b2", "#4c78a8", "#f58518", "#b279a2"), strict=True))
_PANELS: dict[str, Callable[[ProviderFigures], float]] = {
    "Forward plus backward (µs)": lambda each: each.full_us,
    "Speed-up over Liger's Triton kernel": lambda each: each.speedup,
    "Peak memory (MB)": lambda each: each.peak_bytes / 2**20,
}


def compare_message(result: SideBySide) -> str:
    name = markdown.code(result.kernel)
    if result.timed:
        wins = Counter(TITLES[size.best] for size in result.sizes if size.best in TITLES).most_common()
        fastest = ", ".join(f"{title} at {count}" for title, count in wins)
        headline = f"**Fastest for {name}:** {fastest} of {len(result.sizes)} sizes."
        table = providers_table(result)
    else:
        headline = (
            f"**Nothing was timed for {name}.** This is a dry run: providers were checked on a few rows, in fp32."
        )
        rows = ([markdown.text(_label(result, size)), _titles(size.right)] for size in result.sizes)
        table = markdown.table(["Shape", "Ran, and agree"], rows)
    return markdown.paragraphs(
        headline,
        table,
        f"![Time, speed-up and memory at each size]({PLOT})" * result.timed,
        wording.bullets([*_remarks(result), *result.notes]),
        wording.toolchain(result.machine, result.commit) + ".",
    )


def providers_table(result: SideBySide) -> str:
    header = ["Shape", "Provider", "Forward", "Backward", "Both", "Speed-up over Liger", "Peak memory", "Of Liger's"]
    return markdown.table(header, (row for size in result.sizes for row in _rows(result, size)))


def compare_plot(result: SideBySide) -> bytes:
    from matplotlib.figure import Figure  # Late: the bot installs without it.

    names = [name for name in TITLES if any(name in size.figures for size in result.sizes)]
    figure = Figure(figsize=(13, 1.6 + 0.2 * len(result.sizes) * (len(names) + 1)), dpi=110, layout="constrained")
    panels, height = figure.subplots(1, len(_PANELS), sharey=True), 0.84 / len(names)
    for axes, (title, pick) in zip(panels, _PANELS.items(), strict=True):
        for slot, name in enumerate(names):
            values = {at: pick(size.figures[name]) for at, size in enumerate(result.sizes) if name in size.figures}
            places = [at + (slot - (len(names) - 1) / 2) * height for at in values]
            bars = axes.barh(places, list(values.values()), height, label=TITLES[name], color=_COLOURS[name])
            axes.bar_label(bars, [f"{v:,.{2 if v < 20 else 0}f}" for v in values.values()], fontsize=8, padding=2)
        axes.set_xlabel(title)
        axes.margins(x=0.15)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(result.sizes)), [_label(result, size) for size in result.sizes], fontsize=9)
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(names), frameon=False)
    figure.suptitle(f"{result.kernel} on {result.machine.gpu}")
    image = io.BytesIO()
    figure.savefig(image, format="png")
    return image.getvalue()


def _label(result: SideBySide, size: Size) -> str:
    return f"{size.model}, {size.shape}" if result.sweep_mode is SweepMode.MODEL_CONFIG else size.shape


def _titles(names: list[str]) -> str:
    return ", ".join(title for name, title in TITLES.items() if name in names) or "–"


def _rows(result: SideBySide, size: Size) -> Iterator[list[str]]:
    for place, name in enumerate(name for name in TITLES if name in size.figures):
        each, title = size.figures[name], TITLES[name] + " (unchecked)" * (name not in size.right)
        yield [
            "" if place else markdown.text(_label(result, size)),
            f"**{title}**" if name == size.best else title,
            *map(wording.microseconds, (each.forward_us, each.backward_us, each.full_us)),
            f"{each.speedup:.2f}×",
            wording.megabytes(each.peak_bytes),
            f"{each.memory_ratio:.2f}×",
        ]


def _remarks(result: SideBySide) -> Iterator[str]:
    for name, title in TITLES.items():
        if sizes := [size for size in result.sizes if name in size.remarks]:
            where = "" if len(sizes) == len(result.sizes) else f", at {', '.join(size.shape for size in sizes)}"
            yield f"{title}{where}: {wording.cut(sizes[0].remarks[name], 400)}"
