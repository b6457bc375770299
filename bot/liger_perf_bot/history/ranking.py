"""Which kernel has the most to gain."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from liger_perf_bot.history.reading import Latest, dimensions
from liger_perf_workflows.liger.providers import LIGER
from liger_perf_workflows.request import Pass


def headline(of_one_kernel: Sequence[Latest]) -> Latest:
    """The series that the kernel's last profile ranked it by. With no profile, Liger's largest shape."""

    def claim(each: Latest) -> tuple[float, bool, int]:
        rows, width, _ = dimensions(each.series)
        ranked_at = each.profiled.at if each.profiled and each.profiled.bound else -1
        return ranked_at, each.series.provider == LIGER, rows * width

    return max(of_one_kernel, key=claim)


def furthest_first(latest: Iterable[Latest]) -> list[Latest]:
    """Each kernel's headline. Those with no known limit come last."""
    headlines = [headline(list(its)) for _, its in groupby(latest, lambda each: each.series.kernel)]
    return sorted(headlines, key=lambda each: (each.share_of_limit is None, each.share_of_limit or 0))


def slowest_pass(latest: Latest) -> tuple[Pass, float] | None:
    """The pass that is the most microseconds over its limit, and by how many."""
    if (limits := latest.profiled) is None:
        return None
    point = latest.entry.point
    over = {
        Pass.FORWARD: point.forward_us - (limits.forward_limit_us or 0),
        Pass.BACKWARD: point.backward_us - (limits.backward_limit_us or 0),
    }
    return max(over.items(), key=lambda each: each[1])
