"""Pins the commits that `bench`, `bisect` and a check compare."""

import re

from liger_perf_bot.config.repository import REF
from liger_perf_bot.context import Bot
from liger_perf_bot.github import commits
from liger_perf_bot.github.repo import Head, Repo
from liger_perf_bot.jobs import source_cache
from liger_perf_bot.messages import command_errors, failures
from liger_perf_bot.store.tables import Installed
from liger_perf_workflows.liger.affected_kernels import is_source
from liger_perf_workflows.liger.name_graph import Package
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.regressions.bench.scope import Scope
from liger_perf_workflows.regressions.bench.stage import by_reading, needs_a_runner
from liger_perf_workflows.regressions.check_state import Watch
from liger_perf_workflows.regressions.records import Bench
from liger_perf_workflows.request import Span


def tip(repo: Repo, branch: str) -> str:
    if commit := repo.head(branch):
        return commit
    raise Refusal(failures.no_branch(branch))


def against_base(repo: Repo, head: Head) -> commits.Difference:
    # A pull request's own `base.sha` lags behind its branch.
    if found := commits.difference(repo, tip(repo, head.base_branch), head.commit):
        return found
    raise Refusal(command_errors.nothing_in_common(head.base_branch))


def to_bench(
    bot: Bot, place: Installed, span: Span, paths: list[str] | None, named: list[str]
) -> tuple[Span, Bench | None]:
    """With the changed files under `src/`, and the verdict if that takes no runner. GitHub may not list all `paths`."""
    listed = [path for path in paths or () if path.partition("/")[0] == "src"]
    # Git lists a changed link under the link's name, and that may stand for a folder.
    has_code = named or paths is None or any(is_source(path) or "." not in path for path in listed)
    base, head = (
        source_cache.under_src(source_cache.archive_of(bot, place, each)) if has_code else {} for each in span.commits
    )
    if base is None or head is None:
        return span.model_copy(update={"paths": ["src"] if paths is None else listed}), None
    differing = (path for path in {*base, *head} if base.get(path) != head.get(path))
    span = span.model_copy(update={"paths": sorted({*listed, *differing})})
    before, after = (Package({path: text for path, text in each.items() if is_source(path)}) for each in (base, head))
    result = by_reading(scope := Scope(before, after, span, named))
    return span, None if needs_a_runner(scope) else result


def to_bisect(repo: Repo, good: str, bad: str, branch: str) -> Span:
    """Only within the default branch's history, since every commit on the way is run as trusted code."""
    oldest, newest = _resolved(repo, good), _resolved(repo, bad)
    if oldest == newest:
        raise Refusal(command_errors.one_commit_twice(oldest))
    if not commits.is_ancestor(repo, newest, tip(repo, branch)):
        raise Refusal(command_errors.not_merged(bad, branch))
    if (line := commits.line(repo, oldest, newest)) is None:
        raise Refusal(command_errors.good_after_bad(good, bad))
    return Span(commits=line)


def to_check(repo: Repo, branch: str, baseline: str | None, watch: Watch) -> Span:
    head = tip(repo, branch)
    if (pinned := _resolved(repo, baseline) if baseline else watch.baseline or head) != watch.baseline:
        if not commits.is_ancestor(repo, pinned, head):
            raise Refusal(failures.baseline_elsewhere(baseline or pinned, branch))
        watch = watch.pinned_to(pinned)
    longest = [head]
    # The baseline is usually the oldest, and then its line holds all the others.
    for commit in (pinned, *sorted(watch.commits - {pinned})):
        if commit not in longest:
            longest = max(longest, commits.line(repo, commit, head) or [], key=len)
    return Span(commits=longest, watch=watch)


def _resolved(repo: Repo, ref: str) -> str:
    if re.fullmatch(REF, ref) and (commit := commits.resolve(repo, ref)):
        return commit
    raise Refusal(command_errors.no_such_ref(ref))
