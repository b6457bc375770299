"""Answers a merge queue, which waits for each required check on a commit of its own making."""

import re

from sqlalchemy.orm import Session

from liger_perf_bot.context import Bot
from liger_perf_bot.inbox.events import MergeGroup
from liger_perf_bot.jobs.commits.commit_ranges import present_base
from liger_perf_bot.messages import bench
from liger_perf_bot.outbox import bench_verdicts, writes
from liger_perf_bot.store.tables import Kind

# The group's branch is named after its last pull request. Each one before it has a group of its own.
_PULL_REQUEST = re.compile(r"/pr-(\d{1,9})-[0-9a-f]+$")


def carry_verdicts_over(bot: Bot, session: Session, group: MergeGroup) -> None:
    """A pass becomes `neutral`: that lets the queue go on, and isn't green for a commit that didn't run."""
    if not (bot.serves(group.repository) and (named := _PULL_REQUEST.search(group.ref))):
        return
    thread = writes.Thread(group.installation, group.repository, int(named[1]))
    head = (repo := bot.repo(group)).pull_request_head(thread.issue)
    latest = {each.name: each for each in bench_verdicts.in_thread(session, thread) if each.head == head.commit}
    for verdict in latest.values():
        # The event that told of a new base may have been lost.
        if verdict.body and verdict.base != present_base(repo, head):
            bench_verdicts.withdraw(session, verdict)
        conclusion = "neutral" if verdict.conclusion in ("success", "neutral") else "failure"
        output = bench.carried_over(verdict.title, thread.issue, head.commit)
        fields = {"name": verdict.name, "status": "completed", "conclusion": conclusion, "output": output}
        writes.add(session, thread, Kind.CHECK_RUN, {"commit": group.head, "fields": fields})
