"""Why a job can't go on. Plain text."""

from collections.abc import Iterable, Sequence

from liger_perf_workflows.options.values import quoted
from liger_perf_workflows.text.markdown import code


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.3g} {unit}"
    return f"{seconds:.3g} s"


def runner_exited(status: int) -> str:
    return f"it was killed by signal {-status}" if status < 0 else f"it exited with code {status}"


def runner_silent(seconds: float) -> str:
    return f"it sent nothing for {duration(seconds)}"


def runner_never_came(seconds: float) -> str:
    return f"it didn't ask for its job within {duration(seconds)}"


def runner_not_started(error: OSError) -> str:
    return f"it could not be started: {error.strerror}"


def run_ended(conclusion: str) -> str:
    return f"its workflow run ended as {code(conclusion)}"


def bot_stopped() -> str:
    return "the bot was shut down"


def runners_lost(attempts: int, cause: str) -> str:
    return f"The runner died on attempt {attempts} of {attempts}: {cause}."


def runner_crashed(cause: str) -> str:
    return f"The runner hit an error of its own: {cause}"


def not_dispatched(workflow: str, cause: str) -> str:
    return f"{code(f'.github/workflows/{workflow}')} could not be started from the default branch. {cause}"


def no_such_gpu(wanted: str, offered: Iterable[str]) -> str:
    return f"No runner is set up for `gpu={wanted}`. The families with runners are: {', '.join(offered) or 'none'}."


def families_not_listed(families: Iterable[str]) -> str:
    return (
        f"The bot has slots only for {', '.join(families)}. "
        "List those families, with their runners' labels, under `runners:` in `.github/liger-perf.yml`."
    )


def no_runner_in_time(seconds: float) -> str:
    return f"No runner was free within {duration(seconds)}."


def stage_too_slow(seconds: float) -> str:
    return f"The stage didn't finish within {duration(seconds)}."


def check_cut_short(cause: str, unreached: list[str]) -> str:
    rest = f" The next check goes on with {unreached[0][:64]}, the first of {len(unreached)} left." if unreached else ""
    return f"What it had measured is kept.{rest}\n{cause}"


def publishing_too_slow(seconds: float, branch: str) -> str:
    return (
        f"GitHub didn't confirm the pull request within {duration(seconds)}. If it has one, it is from {code(branch)}."
    )


def checkpoint_deleted() -> str:
    return "The checkpoint's comment has been deleted."


def internal_error() -> str:
    return "The bot hit an error of its own. Its log has the details."


def github_refused(cause: str) -> str:
    return f"A call to GitHub failed: {cause}."


def not_a_plot(path: str) -> str:
    return f"The plot {quoted(path)} is missing from the workspace, too large, or not a PNG file."


def too_many_plots(most: int) -> str:
    return f"A report can show at most {most} plots."


def not_the_approved_patch() -> str:
    return "The final patch isn't the one that was approved."


def empty_patch() -> str:
    return "The final patch changes nothing."


def foreign_files(paths: Sequence[str]) -> str:
    return f"The patch changes files that aren't the kernel's own: {', '.join(map(quoted, paths[:5]))}."


def not_from_the_snapshot(path: str, commit: str) -> str:
    return f"The patch wasn't made from {code(path)} as it is at {code(commit[:7])}."


def changed_upstream(path: str, branch: str, commit: str) -> str:
    return f"{code(path)} has changed on {code(branch)} since the snapshot at {code(commit[:7])} that was measured."


def no_branch(branch: str) -> str:
    return f"The repository has no branch {code(branch)}."


def branch_taken(branch: str) -> str:
    return f"The branch {code(branch)} already exists and holds something other than the approved patch."


def archive_too_large(most_bytes: int) -> str:
    return f"The repository's archive is larger than {most_bytes // 2**30} GB."


def too_many_commits(oldest: str, newest: str, most: int) -> str:
    return f"There are over {most:,} commits from {code(oldest[:12])} to {code(newest[:12])}. Start from a later one."


def baseline_elsewhere(baseline: str, branch: str) -> str:
    return f"The baseline, {quoted(baseline)}, isn't in the history of {code(branch)}."


def other_commits() -> str:
    return "The runner reported on other commits than it was given."


def too_many_regressions(most: int) -> str:
    return f"The runner reported over {most} regressions, and no issue was opened for any."


def watch_too_large(most_bytes: int) -> str:
    return f"The state that the runner left for the next check is larger than {most_bytes // 2**20} MB."


def changed_on_the_branch(path: str) -> str:
    return f"Someone has changed {code(path)} on this pull request's branch, and a revision would overwrite that."


def closed_meanwhile() -> str:
    return "The pull request has been closed."


def part_not_published(part: str) -> str:
    return f"The revised change to {code(part)} did not pass, so this pull request stays as it is."
