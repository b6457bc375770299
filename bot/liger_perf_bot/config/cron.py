"""Cron lines as GitHub Actions takes them: five fields, in UTC. Only a bot with a schedule loads the parser."""

from collections.abc import Iterable
from datetime import UTC, datetime

from liger_perf_workflows.options.values import quoted

_FIELDS = "minute, hour, day of the month, month and day of the week"


def checked(line: str) -> str:
    """Raises `ValueError` with the cause."""
    from cronsim import CronSimError

    if len(line.split()) != 5:
        raise ValueError(f'{quoted(line)} isn\'t a cron line. Write five fields ({_FIELDS}), like `"0 3 * * *"`')
    try:
        next_time([line], 0)
    except CronSimError as error:
        raise ValueError(f"The cron line {quoted(line)} has a {str(error).lower()} field") from None
    except StopIteration:
        raise ValueError(f"The cron line {quoted(line)} names no day that ever comes") from None
    return " ".join(line.split())


def next_time(lines: Iterable[str], after: float) -> float:
    from cronsim import CronSim

    return min([next(CronSim(line, datetime.fromtimestamp(after, UTC))).timestamp() for line in lines])


def in_words(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M} UTC"
