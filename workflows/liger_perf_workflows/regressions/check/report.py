"""The messages of a scheduled check: one for the whole, and one for each regression's issue."""

from liger_perf_workflows.judging import wording
from liger_perf_workflows.judging.speed.cells import Finding, worst_first
from liger_perf_workflows.regressions import reports
from liger_perf_workflows.regressions.records import Check, Regression, Status
from liger_perf_workflows.text import markdown


def regression_title(regression: Regression) -> str:
    """Plain text."""
    return f"[Perf] {regression.kernel} regressed at {regression.culprit[:12]}"


def regression_message(regression: Regression) -> str:
    name, against = markdown.code(regression.kernel), reports.commit(regression.against)
    cells, bisection = worst_first(regression.cells), regression.bisection
    if regression.status is Status.RECOVERED:
        headline = f"**Recovered:** {name} is back at the level of {against}."
    else:
        since = f"It began with {reports.commit(regression.culprit)}."
        doubt = " That is too noisy to be sure of." * (not worst_first(cells, Finding.WORSE))
        headline = (
            f"**{'Regression' if regression.status is Status.NEW else 'Still open'}:** {name} "
            f"{reports.in_words(cells[0])}, against {against}.{doubt} "
            f"{reports.culprit_in_words(bisection) if bisection else since}"
        )
    return markdown.paragraphs(
        headline,
        reports.cell_tables([(regression.kernel, cell) for cell in cells], ("Before", "Now")),
        f"![The change at each shape]({regression.plot})",
        markdown.details("The bisection", reports.steps_table(bisection)) if bisection else "",
    )


def shifts_message(result: Check) -> str:
    """Empty unless the toolchain has changed."""
    if not result.old_toolchain:
        return ""
    change = markdown.text(f"from {result.old_toolchain} to {result.machine.toolchain}")
    if not result.shifts:
        return f"The toolchain changed {change}. No figure that both checks took is slower for it."
    cells = sorted(((each.kernel, each.cell) for each in result.shifts), key=lambda each: -each[1].log)
    return markdown.paragraphs(
        f"**The toolchain, not the code:** the same commit is slower since the change {change}.",
        reports.cell_tables(cells, ("Old toolchain", "New toolchain")),
    )


def check_message(result: Check) -> str:
    obstacles = [f"`{kernel}` could not be checked. {cause}" for kernel, cause in result.obstacles.items()]
    return markdown.paragraphs(
        _headline(result),
        *(regression_message(each).strip() for each in result.regressions),
        shifts_message(result).strip(),
        reports.footer(result.machine, result.head, [*obstacles, *result.notes]),
    )


def _headline(result: Check) -> str:
    if not result.cells and not result.obstacles and not result.notes:
        return f"**Skipped:** neither a kernel's code nor the toolchain has changed.{_still_open(result)}"
    counts = {status: sum(each.status is status for each in result.regressions) for status in Status}
    found = ", ".join(f"{count} {status}" for status, count in counts.items() if count) or "none"
    unchecked = f" {len(result.obstacles)} could not be checked." * bool(result.obstacles)
    measured = f"{wording.counted(len(result.cells), 'kernel')} measured at {reports.commit(result.head)}"
    return f"**Regressions: {found}.** {measured}.{unchecked}{_still_open(result)}"


def _still_open(result: Check) -> str:
    revisited = {each.key for each in result.regressions}
    names = [markdown.code(each.kernel) for each in result.watch.open if each.key not in revisited]
    return f" Open from earlier checks: {', '.join(names)}." * bool(names)
