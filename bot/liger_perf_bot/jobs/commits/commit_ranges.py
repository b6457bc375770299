"""Pins the commits that `bench`, `bisect` and a check compare."""

import re
from collections.abc import Sequence
from functools import partial

from liger_perf_bot.config.repository import REF
from liger_perf_bot.context import Bot
from liger_perf_bot.github import commits
from liger_perf_bot.github.repo import Head, Repo
from liger_perf_bot.jobs.commits import source_cache
from liger_perf_bot.messages import command_errors, failures
from liger_perf_bot.store.tables import Installed
from liger_perf_workflows.liger.affected_kernels import is_source
from liger_perf_workflows.liger.name_graph import Package
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.regressions.bench.stage import without_a_runner
from liger_perf_workflows.regressions.check_state import Watch
from liger_perf_workflows.regressions.requests import BenchRequest, Span
from liger_perf_workflows.workflow import Outcome


def tip(repo: Repo, branch: str) -> str:
    if commit := repo.head(branch):
        return commit
    raise Refusal(failures.no_branch(branch))


def present_base(repo: Repo, head: Head) -> str | None:
    """What `bench` would hold that head against now."""
    return commits.merge_base(repo, base, head.commit) if (base := repo.head(head.base_branch)) else None


def to_bench(
    bot: Bot, place: Installed, request: BenchRequest, head: Head, exempt: Sequence[str]
) -> tuple[BenchRequest, Outcome | None]:
    """With the changed files under `src/`, and the verdict if that takes no runner."""
    repo = bot.repo(place)
    # A pull request's own `base.sha` lags behind its branch.
    if (changed := commits.difference(repo, tip(repo, head.base_branch), head.commit)) is None:
        raise Refusal(command_errors.nothing_in_common(head.base_branch))
    ends = [changed.merge_base, head.commit]
    span = partial(Span, commits=ends, forced=request.force, with_tests=request.tests, exempt=list(exempt))
    listed = [path for path in changed.paths or () if path.partition("/")[0] == "src"]
    # GitHub may not list all paths. Git lists a changed link under the link's name, and that may stand for a folder.
    has_code = request.kernels or changed.paths is None or any(is_source(path) or "." not in path for path in listed)
    old, new = (source_cache.under_src(source_cache.archive_of(bot, place, each)) if has_code else {} for each in ends)
    if old is None or new is None:
        return request.over(span(paths=["src"] if changed.paths is None else listed)), None
    differing = (path for path in {*old, *new} if old.get(path) != new.get(path))
    request = request.over(span(paths=sorted({*listed, *differing})))
    before, after = (Package({path: text for path, text in each.items() if is_source(path)}) for each in (old, new))
    return request, without_a_runner(before, after, request)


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
