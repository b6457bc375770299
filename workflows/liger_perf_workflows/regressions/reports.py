"""The tables of cells that all three commands show, and the message of `bisect`."""

import math
from collections.abc import Sequence

from liger_perf_workflows.judging import wording
from liger_perf_workflows.judging.speed.cells import Cell, Finding, worst_first
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.regressions.records import Bisect, Bisection
from liger_perf_workflows.text import markdown

BISECT_PLOT = "plots/bisect.png"
DRY_RUN = "This is a dry run with no GPU: nothing was timed, and nothing is claimed about speed. Memory was counted."
_MOST_ROWS, _MOST_FOLDED_ROWS, _MOST_NOTES = 12, 200, 30
# A commit that accounts for less of a slowdown than this is only a part of a drift.
_MOST_OF_IT = 0.7

KernelCells = Sequence[tuple[str, Cell]]


def commit(sha: str) -> str:
    return markdown.code(sha[:12])


def in_words(cell: Cell) -> str:
    worse = "slower" if cell.is_time else "higher"
    under = " under torch.compile" * cell.compiled
    return f"{cell.metric} is {cell.change:.0%} {worse} at {markdown.text(cell.shape)}{under}"


def cell_table(cells: KernelCells, columns: tuple[str, str] = ("Base", "Head")) -> str:
    header = ["Kernel", "Shape", "Mode", "Figure", *columns, "Change", "Finding"]
    return markdown.table(header, (_row(kernel, cell) for kernel, cell in cells)) if cells else ""


def cell_tables(cells: KernelCells, columns: tuple[str, str] = ("Base", "Head")) -> str:
    """Those that moved, worst first, or else the worst few. All of them are folded away below."""
    moved = [each for each in cells if each[1].finding is not Finding.SAME]
    best = [each for each in moved[_MOST_ROWS:] if each[1].finding is Finding.BETTER][-2:]
    shown = [*moved[:_MOST_ROWS], *best] or cells[:3]
    count = "All" if len(cells) <= _MOST_FOLDED_ROWS else f"The worst {_MOST_FOLDED_ROWS} of"
    folded = markdown.details(f"{count} {len(cells)} figures", cell_table(cells[:_MOST_FOLDED_ROWS], columns))
    return markdown.paragraphs(cell_table(shown, columns), folded * (len(shown) < len(cells))).strip()


def footer(machine: Machine | None, head: str, notes: list[str]) -> str:
    parts = [wording.bullets([wording.cut(note, 600) for note in notes[:_MOST_NOTES]])]
    if machine:
        parts += [DRY_RUN * machine.simulated, wording.toolchain(machine, head[:12]) + "."]
    return markdown.paragraphs(*parts).strip()


def culprit_in_words(bisection: Bisection) -> str:
    first, last = bisection.suspects[0], bisection.suspects[-1]
    if not bisection.confirmed:
        return f"The search ended at {commit(last)}, but a second measurement did not bear that out."
    if len(bisection.suspects) > 1:
        return f"It came with one of the commits from {commit(first)} to {commit(last)}; all but the last don't run."
    if math.log1p(bisection.jump) < _MOST_OF_IT * bisection.cell.log:
        return (
            f"It came in several steps. {commit(last)} is the one that passes half of it, with {bisection.jump:+.0%}."
        )
    return f"It came with {commit(last)}."


def steps_table(bisection: Bisection) -> str:
    rows = (
        [commit(step.commit), f"{step.cell.change:+z.1%}", "bad" if step.slow else "good"]
        if step.cell
        else [commit(step.commit), "–", markdown.text(f"skipped: {wording.cut(step.skipped_because, 200)}")]
        for step in bisection.steps
    )
    return markdown.table(["Commit", "Against the good one", "Taken as"], rows)


def bisect_message(result: Bisect) -> str:
    name, cells = markdown.code(result.kernel), [(result.kernel, cell) for cell in worst_first(result.cells)]
    ends, tables = f"{commit(result.bad)} against {commit(result.good)}", cell_tables(cells, ("Good", "Bad"))
    end = footer(result.machine, result.bad, result.notes)
    if (bisection := result.bisection) is None:
        return markdown.paragraphs(f"**Nothing to bisect:** no figure of {name} is clearly worse, {ends}.", tables, end)
    return markdown.paragraphs(
        f"**{culprit_in_words(bisection)}** {name} {in_words(bisection.cell)}, {ends}.",
        steps_table(bisection),
        f"![The commits that were tried]({BISECT_PLOT})",
        tables,
        end,
    )


def _row(kernel: str, cell: Cell) -> list[str]:
    written = wording.microseconds if cell.is_time else wording.megabytes
    interval = f" ±{math.expm1(min(cell.margin, 50)):.1%}" if cell.margin else ""
    words = {Finding.WORSE: "**slower**", Finding.BETTER: "faster"}
    if not cell.is_time:
        words = {Finding.WORSE: "**more**", Finding.BETTER: "less"}
    return [
        markdown.code(kernel),
        markdown.text(cell.shape),
        "torch.compile" if cell.compiled else "eager",
        cell.metric,
        written(cell.base),
        written(cell.head),
        f"{cell.change:+z.1%}{interval}",
        words.get(cell.finding, cell.finding),
    ]
