from contextlib import ExitStack

import pytest

from liger_perf_bot.stand_in import harness
from liger_perf_workflows.patch import kernel_file
from tests.bot import scripted


@pytest.fixture
def start(tmp_path):
    """Starts a bot on a repository whose one kernel, `geglu`, follows the script."""
    with ExitStack() as stack:

        def start(script=None, **settings):
            kernel = tmp_path / "source" / kernel_file("geglu")
            kernel.parent.mkdir(parents=True)
            kernel.write_text(scripted.kernel_source(**script or {}))
            options = {"workflows": scripted.WORKFLOWS, "runner_command": scripted.COMMAND, "timeout": 60}
            quick = {"tick_seconds": 0.03, "poll_seconds": 0.03, "status_seconds": 0.1}
            environment = {"LIGER_PERF_CACHE": str(tmp_path / "cache")}
            return stack.enter_context(
                harness(tmp_path / "source", environment=environment, **options | quick | settings)
            )

        yield start


@pytest.fixture
def stand_in(start):
    return start()


@pytest.fixture
def thread(stand_in):
    return stand_in.thread()


@pytest.fixture
def hold(tmp_path):
    """A stage whose script names this file runs until it is deleted."""
    path = tmp_path / "hold"
    path.touch()
    return path
