"""A stand-in for GitHub on loopback, and a harness that runs the real bot against it."""

from liger_perf_bot.stand_in.harness import Harness, harness
from liger_perf_bot.stand_in.thread import JobView, Thread, Unexpected
from liger_perf_bot.stand_in.world.state import (
    MAINTAINER,
    OTHER_BOT,
    READER,
    CheckRun,
    Comment,
    Issue,
    PullRequest,
    User,
)
from liger_perf_bot.store.tables import State

__all__ = [
    "MAINTAINER",
    "OTHER_BOT",
    "READER",
    "CheckRun",
    "Comment",
    "Harness",
    "Issue",
    "JobView",
    "PullRequest",
    "State",
    "Thread",
    "Unexpected",
    "User",
    "harness",
]
