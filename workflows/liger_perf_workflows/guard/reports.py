"""The messages of `bench` and `bisect`."""

import math
from collections.abc import Iterator, Sequence

from liger_perf_workflows import markdown
from liger_perf_workflows.guard.cells import LIMIT, Cell, Finding, worst_first
from liger_perf_workflows.guard.records import Bench, Bisect, Bisection, KernelBench, Verdict
from liger_perf_workflows.guard.touched import Change
from liger_perf_workflows.machine import Machine
from liger_perf_workflows.reports import figures
from liger_perf_workflows.verification import Rightness

BENCH_PLOT, BISECT_PLOT = "plots/bench.png", "plots/bisect.png"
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
    parts = [figures.bullets([note[:600] for note in notes[:_MOST_NOTES]])]
    if machine:
        parts += [DRY_RUN * machine.simulated, figures.toolchain(machine, head[:12]) + "."]
    return markdown.paragraphs(*parts).strip()


def shown_cells(result: Bench) -> KernelCells:
    """A wrong kernel's gains mean nothing, so only its losses are shown."""
    cells = [
        (each.kernel, cell)
        for each in result.kernels
        for cell in each.cells
        if each.verdict is not Verdict.WRONG or cell.finding is Finding.WORSE
    ]
    rank = {id(cell): place for place, cell in enumerate(worst_first(cell for _, cell in cells))}
    return sorted(cells, key=lambda each: rank[id(each[1])])


def plotted_cells(result: Bench) -> KernelCells:
    return [each for each in shown_cells(result) if each[1].is_time or each[1].finding is not Finding.SAME]


def bench_headline(result: Bench) -> str:
    """One line of Markdown."""
    if not result.kernels:
        return "**Fine.** The change reaches no kernel's code, so no GPU was used."
    gravest = min(result.kernels, key=lambda each: each.verdict.rank)
    name = markdown.code(gravest.kernel)
    if result.verdict is Verdict.WRONG:
        return f"**Wrong:** {name}. {markdown.text(gravest.fault)}"
    if result.verdict is Verdict.SLOWER:
        kernel, cell = shown_cells(result)[0]
        return f"**{'Slower' if cell.is_time else 'More memory'}:** {markdown.code(kernel)} {in_words(cell)}."
    if result.verdict is Verdict.LESS_EXACT:
        return f"**Less exact:** {name}. {markdown.text(gravest.lapses[0])}"
    if result.verdict is Verdict.UNKNOWN:
        cause = next(iter(gravest.obstacles), "Some of its times are too noisy to tell.")
        return f"**Could not judge** {name}. {markdown.text(cause)}"
    if not (cells := shown_cells(result)):
        return "**Fine.** No kernel has two versions to compare."
    what = "GPU time or memory" if any(cell.is_time for _, cell in cells) else "memory"
    return f"**Fine.** The results match the base's, and no shape takes over {LIMIT:.0%} more {what}."


def bench_message(result: Bench) -> str:
    kernels = sorted(result.kernels, key=lambda each: each.verdict.rank)
    rows = ([markdown.code(each.kernel), _verdict(each), _results(each), _tests(each)] for each in kernels)
    return markdown.paragraphs(
        bench_headline(result),
        cell_tables(shown_cells(result)),
        f"![The change at each shape]({BENCH_PLOT})" * bool(plotted_cells(result)),
        markdown.table(["Kernel", "Verdict", "Results", "Liger's tests"], rows) if kernels else "",
        f"{commit(result.head)} against its merge base {commit(result.base)}.",
        footer(result.machine, result.head, [*(note for each in kernels for note in _notes(each)), *result.notes]),
    )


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
        else [commit(step.commit), "–", markdown.text(f"skipped: {step.skipped_because[:200]}")]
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
    written = figures.microseconds if cell.is_time else figures.megabytes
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


def _verdict(judged: KernelBench) -> str:
    takes_longer = any(cell.is_time for cell in worst_first(judged.cells, Finding.WORSE))
    return "more memory" if judged.verdict is Verdict.SLOWER and not takes_longer else judged.verdict


def _results(judged: KernelBench) -> str:
    if judged.change is not Change.CHANGED:
        return f"{judged.change}: nothing to compare"
    if (verification := judged.verification) is None:
        return "not compared"
    found = Verdict.LESS_EXACT if judged.lapses and verification.verdict is Rightness.RIGHT else verification.verdict
    return f"{found}, after {figures.counted(verification.cases, 'case')}"


def _tests(judged: KernelBench) -> str:
    if (gate := judged.gate) is None:
        return "not run"
    counts = {"pass": gate.passed, "fail": len(gate.broken), "fail at the base too": len(gate.inherited)}
    return (
        ", ".join(f"{count} {what}" for what, count in (counts | {"skipped": gate.skipped}).items() if count) or "none"
    )


def _notes(judged: KernelBench) -> Iterator[str]:
    unrun = judged.verification.original_failures if judged.verification else []
    inherited = [f"The base itself fails {len(unrun)} of the cases, such as {unrun[0]}"] if unrun else []
    lapses = [f"{lapse} A sum in another order, as with atomics, can explain that." for lapse in judged.lapses]
    for note in filter(None, [judged.fault, *lapses, *judged.obstacles, *judged.notes, *inherited]):
        yield f"`{judged.kernel}`: {note}"
