"""Times the reading of the worst comments and settings files that we know, at their size limit and at a quarter of it.

    python -m benchmarks.bot_parsing [--out FOLDER]

Exits with 1 if one takes over a second, or if four times the text takes over eight times as long.
"""

import sys
import timeit
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from benchmarks import common
from liger_perf_bot.config.repository import LARGEST_FILE, parse_policy
from liger_perf_bot.inbox.commands import LONGEST_COMMENT, parse_comment
from liger_perf_workflows.catalog import WORKFLOWS
from liger_perf_workflows.record import Refusal

# Below this, a ratio is noise.
_INSTANT_SECONDS = 0.02


def comment(start: str, piece: str, share: float) -> Callable[[], object]:
    body = start + piece * int((LONGEST_COMMENT * share - len(start)) // len(piece))
    return partial(parse_comment, body, WORKFLOWS)


def settings(start: str, line: str, share: float) -> Callable[[], object]:
    lines = int((LARGEST_FILE * share - len(start)) // len(line.format(0)))
    content = (start + "".join(map(line.format, range(lines)))).encode()

    def read() -> None:
        with suppress(Refusal):
            parse_policy(content)

    return read


TEXTS = {
    "combining marks": partial(comment, "/liger-perf help\na", "\u0301\u0316"),
    "combining marks after revise": partial(comment, "/liger-perf revise x\na", "\u0301\u0316"),
    "open HTML comments": partial(comment, "/liger-perf help\n\n", "a <!-- "),
    "short lines": partial(comment, "/liger-perf help\n", "a\n"),
    "mail headers": partial(comment, "/liger-perf help\n\n", "From: a\n"),
    "unknown settings": partial(settings, "", "unknown_key_{:04}: 1\n"),
    "unknown defaults": partial(settings, "defaults:\n", "  unknown_key_{:04}: 1\n"),
    "unknown roles": partial(settings, "approvers:\n", "  - no such role {:04}\n"),
    "faulty schedules": partial(settings, "schedule:\n", "  - cron: never {:04} * * * * * * * * * *\n"),
}


def main() -> int:
    results = common.Results(common.parser(__doc__).parse_args().out / "bot" / "parsing.json")
    for name, text in TEXTS.items():
        quarter, whole = (min(timeit.repeat(text(share), number=1, repeat=3)) for share in (0.25, 1))
        holds = whole < min(1, max(8 * quarter, _INSTANT_SECONDS))
        results.add(name, {"quarter_seconds": round(quarter, 4), "whole_seconds": round(whole, 4), "holds": holds})
    return results.exit_status


if __name__ == "__main__":
    sys.exit(main())
