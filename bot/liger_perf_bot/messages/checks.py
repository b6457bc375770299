"""The issues that scheduled checks open, and the answers to `check` and `accept`. Titles are plain text."""

from collections.abc import Iterable, Mapping, Sequence

from liger_perf_bot.config import cron
from liger_perf_bot.messages import status
from liger_perf_bot.store.tables import Job, Schedule
from liger_perf_workflows.regressions import reports
from liger_perf_workflows.regressions.check import report
from liger_perf_workflows.regressions.records import Check, Regression
from liger_perf_workflows.request import GpuFamily
from liger_perf_workflows.text.markdown import code, details, paragraphs, table, text

_NOW = "`/liger-perf check` runs it now."
_MOST_OBSTACLES = 50


def regression_title(regression: Regression, schedule: Schedule) -> str:
    return report.regression_title(regression) + _unless_usual(schedule)


def finding(regression: Regression, subject: str, result: Check, schedule: Schedule) -> str:
    lead, _, rest = report.regression_message(regression).partition("\n\n")
    quotation = f"> {reports.commit(regression.culprit)} {text(subject[:200])}" if subject else ""
    return paragraphs(lead, quotation, rest.rstrip(), _measured(result, schedule))


def latest(regression: Regression, result: Check, schedule: Schedule) -> str:
    return paragraphs(report.regression_message(regression).rstrip(), _measured(result, schedule))


def with_first_finding(body: str, first: str) -> str:
    return paragraphs(body.rstrip(), first and details("As it was first found", first.rstrip()))


def with_next_steps(body: str, kernel: str, history_url: str | None) -> str:
    history = f" [{code(kernel)}'s history]({history_url}) has every measurement." if history_url else ""
    return paragraphs(
        body.rstrip(),
        "**Next:** fix or revert it, and the next check closes this issue; `/liger-perf check` runs that now. "
        f"If the cost is intended, comment `/liger-perf accept` to make it the new baseline.{history}",
    )


def reopened(regression: Regression, head: str) -> str:
    level = f"back at the level of {reports.commit(regression.against)}"
    return (
        f"**Reopened:** the check at {reports.commit(head)} doesn't find {code(regression.kernel)} {level}. "
        "If the cost is intended, comment `/liger-perf accept`. To only silence this, close it as not planned."
    )


def no_longer_comparable(kernel: str, head: str) -> str:
    return (
        f"**Closed without a recovery:** at {reports.commit(head)}, {code(kernel)} is gone or its op takes other "
        "arguments, so it can't be compared with the earlier commit."
    )


def accepted(login: str, kernel: str, commit: str) -> str:
    return (
        f"**Accepted** by {code(login)}: {reports.commit(commit)} is now the baseline of {code(kernel)}. "
        "Only a further regression opens a new issue."
    )


def nothing_to_accept() -> str:
    return "**Nothing was done:** `accept` belongs on the issue of a regression that is still open."


def toolchain_title(result: Check, schedule: Schedule) -> str:
    kernels = sorted({each.kernel for each in result.shifts})
    named = ", ".join(kernels) if len(kernels) <= 3 else f"{len(kernels)} kernels"
    return f"[Perf] A change of toolchain slowed {named}{_unless_usual(schedule)}"


def toolchain_shift(result: Check, schedule: Schedule) -> str:
    return paragraphs(
        report.shifts_message(result).rstrip(),
        _measured(result, schedule),
        "**Next:** later checks compare with the new times and won't update this issue. Close it when you are done.",
    )


def failure_title(schedule: Schedule) -> str:
    return f"[Perf] The scheduled check is failing{_unless_usual(schedule)}"


def failure(cause: str, schedule: Schedule, log_url: str | None) -> str:
    return paragraphs(
        f"**The check of {_place(schedule)} failed,** so a regression would go unseen.",
        "\n".join(f"> {text(line)}" for line in cause.splitlines()[:10]),
        f"[The workflow run]({log_url}) has the log." if log_url else "",
        f"**Next:** the first check that finishes covers the commits that were missed, and closes this issue. {_NOW}",
    )


def obstacles_title(schedule: Schedule) -> str:
    return f"[Perf] The scheduled check can't measure some kernels{_unless_usual(schedule)}"


def obstacles(causes: Mapping[str, str], schedule: Schedule) -> str:
    rows = [[code(kernel), text(cause[:400])] for kernel, cause in sorted(causes.items())[:_MOST_OBSTACLES]]
    return paragraphs(
        f"**The check of {_place(schedule)} can't measure these kernels,** so a regression in them would go unseen.",
        table(["Kernel", "Cause"], rows),
        "**Next:** each check tries them again, and this issue closes once all can be measured. "
        "To leave some out, list the others under the schedule's `kernels` in `.github/liger-perf.yml`.",
    )


def trouble_again() -> str:
    return "**Reopened:** it has happened again. The description has the latest cause."


def trouble_over(head: str) -> str:
    return f"**Resolved:** the check at {reports.commit(head)} didn't run into this."


def checks_asked_for(schedules: Sequence[Schedule]) -> str:
    return (
        f"**Queued:** the check of {', and of '.join(map(_place, schedules))}. "
        "It opens, updates and closes the regressions' issues, and otherwise says nothing. "
        "`/liger-perf status` tells how it went."
    )


def where_checks_stand(rows: Iterable[tuple[Schedule, Job | None, str | None]]) -> str:
    """Each schedule with its last job, and that job's page."""

    def last(job: Job | None, page: str | None) -> str:
        if job is None:
            return "none yet"
        state = status.stage_at_rest(job.state, None)
        return f"{f'[{state}]({page})' if page else state}, at {reports.commit(job.commit)}"

    def coming(schedule: Schedule) -> str:
        return cron.in_words(schedule.next_at) if schedule.due_at else "never"

    cells = ([_place(each), last(job, page), coming(each), str(len(each.watch.open))] for each, job, page in rows)
    return table(["Scheduled check of", "Last", "Next", "Open regressions"], cells)


def no_schedule() -> str:
    return '**Nothing was done:** `.github/liger-perf.yml` has no schedule. Add one, like `schedule: "0 3 * * *"`.'


def _place(schedule: Schedule) -> str:
    return code(schedule.branch) + f" on {schedule.family}" * (schedule.family is not GpuFamily.AUTO)


def _unless_usual(schedule: Schedule) -> str:
    words = [schedule.branch] * (schedule.branch != schedule.default_branch)
    words += [schedule.family] * (schedule.family is not GpuFamily.AUTO)
    return f" ({', '.join(words)})" if words else ""


def _measured(result: Check, schedule: Schedule) -> str:
    return f"From the scheduled check of {code(schedule.branch)}. {reports.footer(result.machine, result.head, [])}"
