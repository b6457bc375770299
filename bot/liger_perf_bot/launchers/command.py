"""Runners started by the operator's own program, such as `docker run`, `srun` or `kubectl`. No shell reads it."""

import logging
import os
import re
import subprocess
from collections.abc import Mapping, Sequence

from liger_perf_bot.config.repository import Rules
from liger_perf_bot.config.settings import PREFIX, Settings
from liger_perf_bot.launchers import Launcher, RunnerStart, Slot, fleet_slots
from liger_perf_bot.launchers.processes import Processes
from liger_perf_bot.messages import failures
from liger_perf_workflows.options.values import suggestion
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import GpuFamily

log = logging.getLogger(__name__)

_PLACEHOLDERS = ("name", "gpu", "slot", "url", "ticket")
# Other braces, as in JSON or a script's ${VARIABLE}, stay as they are.
_PLACEHOLDER = re.compile(r"(?<!\$)\{([a-z_]+)\}")
_WITHHELD = (PREFIX, "ANTHROPIC_", "PGPASSWORD")
_STOP_SECONDS = 30


class CommandLauncher(Launcher):
    def __init__(self, settings: Settings) -> None:
        for name in _PLACEHOLDER.findall(" ".join((*settings.launch_command, *settings.stop_command))):
            if name not in _PLACEHOLDERS:
                known = suggestion(name, _PLACEHOLDERS) or f" Those are: {', '.join(_PLACEHOLDERS)}."
                raise Refusal(f"`{{{name}}}` in the launcher's command isn't a placeholder.{known}")
        self._settings = settings
        self._processes = Processes(settings.data_folder / "logs")
        # The program needs its own settings and credentials, whatever they are, but none of the bot's.
        self._environment = {
            name: value for name, value in os.environ.items() if not name.upper().startswith(_WITHHELD)
        }
        self.wait_seconds = settings.start_seconds

    def slots(self, wanted: GpuFamily, rules: Rules) -> list[Slot]:
        return [slot for slot in fleet_slots(self._settings.slots, wanted) if slot.name not in self._processes.slots]

    def start(self, launch: RunnerStart) -> None:
        command = _filled(self._settings.launch_command, launch)
        self._processes.start(launch, command, self._environment, lambda: self._run_stop_command(launch))

    def processes(self) -> Mapping[str, str | None]:
        # A program that only submits the runner exits with 0 at once.
        statuses = self._processes.statuses()
        return {name: failures.runner_exited(status) if status else None for name, status in statuses.items()}

    def stop(self, name: str) -> None:
        self._processes.stop(name)

    def close(self) -> list[str]:
        """Runners that are at work go on, and find the next bot or another replica."""
        self._processes.wait_for_those_stopped()
        return []

    def _run_stop_command(self, launch: RunnerStart) -> None:
        if command := _filled(self._settings.stop_command, launch):
            try:
                subprocess.run(
                    command, env=self._environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=_STOP_SECONDS
                )
            except (OSError, subprocess.TimeoutExpired) as error:
                log.warning("The stop command for %s failed: %s", launch.name, type(error).__name__)


def _filled(template: Sequence[str], launch: RunnerStart) -> list[str]:
    values = (launch.name, launch.slot.family, str(launch.slot.index), launch.bot_url, launch.ticket)
    by_name = dict(zip(_PLACEHOLDERS, values, strict=True))
    return [_PLACEHOLDER.sub(lambda found: by_name[found[1]], word) for word in template]
