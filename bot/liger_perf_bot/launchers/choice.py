"""The launcher that the settings name."""

from collections.abc import Callable

from liger_perf_bot.config.settings import Settings
from liger_perf_bot.launchers import Launcher
from liger_perf_bot.launchers.actions import ActionsLauncher
from liger_perf_bot.launchers.command import CommandLauncher
from liger_perf_bot.launchers.local import LocalLauncher

_LAUNCHERS: dict[str, Callable[[Settings], Launcher]] = {
    "local": LocalLauncher,
    "command": CommandLauncher,
    "actions": ActionsLauncher,
}


def launcher_for(settings: Settings) -> Launcher:
    return _LAUNCHERS[settings.launcher](settings)
