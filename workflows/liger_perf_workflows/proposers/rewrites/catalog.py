"""Every rule, and the rewrites that they find in a checkout."""

from collections.abc import Iterable, Iterator

from liger_perf_workflows.proposers.rewrites.rule import Rewrite, Rule
from liger_perf_workflows.proposers.rewrites.rules import (
    cache_hints,
    column_tiles,
    live_ranges,
    native_atomics,
    needless_copy,
    needless_fills,
    partial_sums,
    rows_in_flight,
    scale_by_number,
    summed_buffer,
    two_passes,
)
from liger_perf_workflows.search.diagnosis import Cause
from liger_perf_workflows.source.op_files import Project

# Where the profile doesn't decide: those that remove work, then those that rearrange it, then small change.
RULES: tuple[Rule, ...] = (
    summed_buffer.RULE,
    needless_copy.RULE,
    scale_by_number.RULE,
    native_atomics.RULE,
    column_tiles.RULE,
    live_ranges.RULE,
    two_passes.RULE,
    rows_in_flight.RULE,
    needless_fills.RULE,
    cache_hints.RULE,
    partial_sums.RULE,
)


def in_order_of(causes: Iterable[Cause]) -> list[Rule]:
    """Those that answer the first diagnosis come first, and those that answer none come last."""
    ranks = {cause: rank for rank, cause in enumerate(dict.fromkeys(causes))}
    return sorted(RULES, key=lambda rule: min(ranks.get(cause, len(ranks)) for cause in rule.answers))


def rewrites(project: Project) -> Iterator[tuple[Rule, Rewrite]]:
    return ((rule, rewrite) for rule in RULES for rewrite in rule.rewrites(project))
