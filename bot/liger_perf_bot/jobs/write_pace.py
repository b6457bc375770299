"""Keeps the writes of all replicas to a pace that GitHub allows."""

from liger_perf_bot.context import Bot

_EACH_WRITE, _HOURLY_WRITES = "write", "hourly writes"
# A fifth of the hour's writes may go at once, and the rest are spread evenly.
_BURST_SHARE = 0.2
_BURST_SECONDS = 3600 * _BURST_SHARE / (1 - _BURST_SHARE)
_MOST_CALLS_AT_ONCE = 30


def may_write(bot: Bot) -> bool:
    if bot.github.is_limited or (bot.settings.write_seconds and bot.timers.left(_EACH_WRITE)):
        return False
    return not bot.settings.writes_per_hour or bot.timers.left(_HOURLY_WRITES) < _BURST_SECONDS


def has_writes_to_spare(bot: Bot) -> bool:
    """An edit that only shows progress must not use up what answers need."""
    return not bot.settings.writes_per_hour or bot.timers.left(_HOURLY_WRITES) < _BURST_SECONDS / 2


def charge(bot: Bot, calls: int) -> None:
    bot.timers.extend(_EACH_WRITE, calls * bot.settings.write_seconds)
    if hourly := bot.settings.writes_per_hour:
        bot.timers.extend(_HOURLY_WRITES, calls * 3600 / (hourly * (1 - _BURST_SHARE)))


def follow_the_clock(bot: Bot) -> None:
    bot.timers.shorten(_EACH_WRITE, _MOST_CALLS_AT_ONCE * bot.settings.write_seconds)
    bot.timers.shorten(_HOURLY_WRITES, 3600)
