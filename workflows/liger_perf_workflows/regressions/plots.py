"""Cells as pictures."""

import io
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from liger_perf_workflows.judging.speed.cells import LIMIT, Cell, Finding
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.regressions.records import Bisection

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLOURS = {Finding.WORSE: "#d1453b", Finding.UNSURE: "#e0a030", Finding.SAME: "#9aa0a8", Finding.BETTER: "#3b8f5a"}
_MOST_BARS = 30


def changes(cells: Sequence[tuple[str, Cell]], title: str, machine: Machine | None) -> bytes:
    """Each cell comes with its kernel, worst first. Of too many, those in the middle are left out."""
    shown = cells if len(cells) <= _MOST_BARS else [*cells[: _MOST_BARS - 5], *cells[-5:]]
    axes = _axes(1.4 + 0.26 * len(shown), title, machine)
    values = [100 * cell.change for _, cell in shown]
    below = [100 * (1 + cell.change) * -math.expm1(-cell.margin) for _, cell in shown]
    above = [100 * (1 + cell.change) * math.expm1(cell.margin) for _, cell in shown]
    colours = [_COLOURS[cell.finding] for _, cell in shown]
    bars = axes.barh(range(len(shown)), values, xerr=[below, above], color=colours, error_kw={"linewidth": 0.8})
    axes.bar_label(bars, [f"{value:+z.1f}%" for value in values], fontsize=8, padding=3)
    axes.set_yticks(range(len(shown)), [f"{kernel}  {_name(cell)}" for kernel, cell in shown], fontsize=8)
    axes.set_ylim(len(shown) - 0.4, -0.6)
    axes.use_sticky_edges = False
    axes.margins(x=0.15)
    axes.axvline(0, color="#444444", linewidth=0.8)
    axes.axvline(100 * LIMIT, color=_COLOURS[Finding.WORSE], linewidth=0.8, linestyle=":")
    axes.set_xlabel("Change (%); to the right is worse, and the dotted line is the limit")
    return _png(axes)


def steps(kernel: str, bisection: Bisection, machine: Machine) -> bytes:
    axes = _axes(4.2, f"{kernel}  {_name(bisection.cell)}", machine)
    values = [100 * step.cell.change if step.cell else 0 for step in bisection.steps]
    colours = [_COLOURS[Finding.WORSE if step.slow else Finding.SAME] for step in bisection.steps]
    labels = [f"{step.cell.change:+z.1%}" if step.cell else "skipped" for step in bisection.steps]
    axes.bar_label(axes.bar(range(len(values)), values, color=colours), labels, fontsize=8)
    axes.set_xticks(range(len(values)), [step.commit[:8] for step in bisection.steps], fontsize=8, rotation=30)
    axes.set_xlabel("The commits that were tried, oldest first")
    axes.set_ylabel("Change from the good commit (%)")
    return _png(axes)


def _name(cell: Cell) -> str:
    return f"{cell.shape}, {cell.metric}{', torch.compile' * cell.compiled}"


def _axes(height: float, title: str, machine: Machine | None) -> "Axes":
    from matplotlib.figure import Figure  # Late: the bot installs without it.

    figure = Figure(figsize=(9, height), dpi=110, layout="constrained")
    figure.suptitle(f"{title}, {f'on {machine.gpu}' if machine and not machine.simulated else 'in a dry run'}")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _png(axes: "Axes") -> bytes:
    image, figure = io.BytesIO(), axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(image, format="png")
    return image.getvalue()
