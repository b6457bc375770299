"""Pins the commits that `bench`, `bisect` and a check compare."""

import re

from liger_perf_bot import sources
from liger_perf_bot.bot import Bot
from liger_perf_bot.github_api import commits
from liger_perf_bot.github_api.repo import Head, Repo
from liger_perf_bot.messages import causes, problems
from liger_perf_bot.policy import REF
from liger_perf_bot.store.tables import Installed
from liger_perf_workflows.guard.records import Bench, KernelBench
from liger_perf_workflows.guard.touched import Change, is_source, kernels_in, touched_kernels
from liger_perf_workflows.guard.watch import Watch
from liger_perf_workflows.patch import kernel_file
from liger_perf_workflows.preflight import unknown_kernel
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import Span


def tip(repo: Repo, branch: str) -> str:
    if commit := repo.head(branch):
        return commit
    raise Refusal(causes.no_branch(branch))


def against_base(repo: Repo, head: Head) -> commits.Difference:
    # A pull request's own `base.sha` lags behind its branch.
    if found := commits.difference(repo, tip(repo, head.base_branch), head.commit):
        return found
    raise Refusal(problems.nothing_in_common(head.base_branch))


def verdict_without_a_runner(
    bot: Bot, place: Installed, span: Span, paths: list[str] | None, named: list[str]
) -> Bench | None:
    """None if a kernel has to be run. Refuses a named kernel that neither commit has."""
    untouched = Bench(base=span.commits[0], head=span.head)
    # Git lists a changed link under the link's name, and that may stand for a folder.
    if not named and paths is not None and not any(is_source(path) or _is_like_a_folder(path) for path in paths):
        return untouched
    base, head = (sources.kernel_sources(sources.archive_of(bot, place, commit)) for commit in span.commits)
    if base is None or head is None:
        return None
    for kernel in named:
        if kernel_file(kernel) not in {*base, *head}:
            raise unknown_kernel(kernel, kernels_in(head))
    changes = {} if named else touched_kernels(base, head, comments_count=span.forced)
    if named or set(changes.values()) - {Change.REMOVED}:
        return None
    removed = [KernelBench(kernel=kernel, change=change) for kernel, change in changes.items()]
    return untouched.model_copy(update={"kernels": removed})


def to_bisect(repo: Repo, good: str, bad: str, branch: str) -> Span:
    """Only within the default branch's history, since every commit on the way is run as trusted code."""
    oldest, newest = _resolved(repo, good), _resolved(repo, bad)
    if oldest == newest:
        raise Refusal(problems.one_commit_twice(oldest))
    if not commits.is_ancestor(repo, newest, tip(repo, branch)):
        raise Refusal(problems.not_merged(bad, branch))
    if (line := commits.line(repo, oldest, newest)) is None:
        raise Refusal(problems.good_after_bad(good, bad))
    return Span(commits=line)


def to_check(repo: Repo, branch: str, baseline: str | None, watch: Watch) -> Span:
    head = tip(repo, branch)
    if (pinned := _resolved(repo, baseline) if baseline else watch.baseline or head) != watch.baseline:
        if not commits.is_ancestor(repo, pinned, head):
            raise Refusal(causes.baseline_elsewhere(baseline or pinned, branch))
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
    raise Refusal(problems.no_such_ref(ref))


def _is_like_a_folder(path: str) -> bool:
    return path.partition("/")[0] == "src" and "." not in path
