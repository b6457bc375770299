"""The message of `bench`."""

from collections.abc import Iterator

from liger_perf_workflows.compare.report import providers_table
from liger_perf_workflows.judging import wording
from liger_perf_workflows.judging.speed.cells import LIMIT, Cell, Finding, worst_first
from liger_perf_workflows.judging.verification import Rightness
from liger_perf_workflows.liger.affected_kernels import Change
from liger_perf_workflows.options.exemptions import SETTING, SETTINGS_FILE
from liger_perf_workflows.regressions.records import Bench, KernelBench, Verdict
from liger_perf_workflows.regressions.reports import KernelCells, cell_tables, commit, footer, in_words
from liger_perf_workflows.text import markdown

BENCH_PLOT = "plots/bench.png"
_MOST_FILES, _MOST_FINDINGS = 40, 4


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


def slowest_cell(result: Bench) -> tuple[str, Cell] | None:
    """The worst of the kernels that the verdict is about, if it is worse than the base's."""
    kernels = {each.kernel for each in result.kernels if each.verdict is result.verdict}
    return next((each for each in shown_cells(result) if each[0] in kernels and each[1].finding is Finding.WORSE), None)


def bench_headline(result: Bench) -> str:
    """One line of Markdown."""
    if result.faults:
        return f"**Wrong.** {markdown.text(result.faults[0])}"
    gravest = next((each for each in result.kernels if each.verdict is result.verdict), None)
    if result.verdict is Verdict.FINE:
        return f"**Fine.** {_why_fine(result)}"
    if gravest is None and result.verdict is Verdict.CHANGED:
        return f"**A public name is gone:** programs that import {markdown.code(result.withdrawn[0])} will fail."
    if gravest is None:
        path, cause = next(iter(result.not_covered.items()), ("", ""))
        others = f" and {wording.counted(len(result.not_covered) - 1, 'more file')}" * (len(result.not_covered) > 1)
        return f"**Not covered:** {markdown.code(path)}{others}. {markdown.text(cause)}" if path else "**Unfinished.**"
    name, slowest = markdown.code(gravest.kernel), slowest_cell(result)
    cost = f"{markdown.code(slowest[0])} {in_words(slowest[1])}." if slowest else ""
    if result.verdict is Verdict.SLOWER and slowest:
        return f"**{'Slower' if slowest[1].is_time else 'More memory'}:** {cost}"
    if result.verdict is Verdict.UNKNOWN:
        cause = next(iter(gravest.obstacles), "Some of its times are too noisy to tell.")
        return f"**Could not judge** {name}. {markdown.text(cause)}"
    cause = next(filter(None, [gravest.fault, *gravest.lapses, *gravest.changes, *gravest.fixes]))
    after = {Verdict.CHANGED: " Nothing here can tell which is right.", Verdict.FIX: f" The price: {cost}" * bool(cost)}
    return f"**{result.verdict.capitalize()}:** {name}. {markdown.text(cause)}{after.get(result.verdict, '')}"


def bench_message(result: Bench) -> str:
    kernels = sorted(result.kernels, key=lambda each: each.verdict.rank)
    rows = [[markdown.code(each.kernel), _verdict(each), _results(each), _tests(each)] for each in kernels]
    rows += [[markdown.code(name), "not judged", "–", "–"] for name in result.unfinished[:_MOST_FILES]]
    withdrawn = (f"`{name}` can no longer be imported." for name in result.withdrawn)
    notes = [*result.faults[1:], *withdrawn, *(note for each in kernels for note in _notes(each)), *result.notes]
    return markdown.paragraphs(
        bench_headline(result),
        cell_tables(shown_cells(result)),
        f"![The change at each shape]({BENCH_PLOT})" * bool(plotted_cells(result)),
        markdown.table(["Kernel, model or file", "Verdict", "Results", "Liger's tests"], rows) if rows else "",
        *(
            f"{markdown.code(each.kernel)} is new:\n\n{providers_table(its)}"
            for each in kernels
            if (its := each.side_by_side)
        ),
        _not_covered(result),
        _folded_files("that the repository lists as needing no judging", result.exempt),
        _folded_files("that no kernel asked for runs, and that this verdict is not about", result.left_out),
        f"{commit(result.head)} against its merge base {commit(result.base)}.",
        footer(result.machine, result.head, notes),
    )


def _why_fine(result: Bench) -> str:
    if result.machine is None:
        return "No code changed that needs judging, so no GPU was used."
    if cells := shown_cells(result):
        what = "GPU time or memory" if any(cell.is_time for _, cell in cells) else "memory"
        return f"The results match the base's, and no shape takes over {LIMIT:.0%} more {what}."
    has_run = any(each.change is not Change.REMOVED for each in result.kernels)
    return (
        "All of the change ran, and passed its checks."
        if has_run
        else "The package imports, and that runs all that changed."
    )


def _not_covered(result: Bench) -> str:
    rows = [[markdown.code(path), markdown.text(wording.cut(cause, 300))] for path, cause in result.not_covered.items()]
    more = f"And {len(rows) - _MOST_FILES} more. " * (len(rows) > _MOST_FILES)
    advice = f"{more}Add a test that runs the code, or list its path under `{SETTING}` in `{SETTINGS_FILE}`."
    return f"{markdown.table(['Not covered', 'Why'], rows[:_MOST_FILES])}\n\n{advice}" if rows else ""


def _folded_files(which: str, paths: list[str]) -> str:
    listed = ", ".join([*map(markdown.code, paths[:_MOST_FILES]), *["…"] * (len(paths) > _MOST_FILES)])
    return markdown.details(f"{wording.counted(len(paths), 'changed file')} {which}", listed) if paths else ""


def _verdict(judged: KernelBench) -> str:
    takes_longer = any(cell.is_time for cell in worst_first(judged.cells, Finding.WORSE))
    return "more memory" if judged.verdict is Verdict.SLOWER and not takes_longer else judged.verdict


def _results(judged: KernelBench) -> str:
    if judged.trials:
        kinds = {
            "wrong": judged.failures,
            "changed": judged.changes,
            "mended": judged.fixes,
            "in doubt": judged.obstacles,
        }
        outcome = next((kind for kind, its in kinds.items() if its), "right")
        return f"{outcome}, after {judged.trials} trials of a tiny model"
    if (verification := judged.verification) is None:
        return "not compared" if judged.change is Change.CHANGED else f"{judged.change}: nothing to compare"
    found: str = verification.verdict
    if verification.verdict is Rightness.RIGHT:
        kinds = {"less exact": judged.lapses, "changed": judged.changes, "mended": judged.fixes}
        found = next((kind for kind, its in kinds.items() if its), found)
    against = " against PyTorch" * (judged.change is Change.NEW)
    return f"{found}, after {wording.counted(verification.cases, 'case')}{against}"


def _tests(judged: KernelBench) -> str:
    if (gate := judged.gate) is None:
        return "not run"
    counts = {"pass": gate.passed, "fail": len(gate.broken), "fail at the base too": len(gate.inherited)}
    said = ", ".join(f"{count} {what}" for what, count in (counts | {"skipped": gate.skipped}).items() if count)
    return f"{said or 'none'}{' in ' * bool(gate.files)}{', '.join(map(markdown.code, gate.files))}"


def _notes(judged: KernelBench) -> Iterator[str]:
    unrun = judged.verification.original_failures if judged.verification else []
    inherited = [f"The base itself fails {len(unrun)} of the cases, such as {unrun[0]}"] if unrun else []
    lapses = [f"{lapse} Rounding, or a sum in another order, can explain that." for lapse in judged.lapses]
    findings = (each for its in (lapses, judged.changes, judged.fixes) for each in its[:_MOST_FINDINGS])
    for note in filter(None, [judged.fault, *findings, *judged.obstacles, *judged.notes, *inherited]):
        yield f"`{judged.kernel}`: {note}"
