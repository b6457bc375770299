import json
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import cache

import jwt.algorithms
import pytest

from fixtures import scripted
from fixtures.programs import may_go_without
from liger_perf_bot.stand_in import harness
from liger_perf_bot.stand_in.harness import settings_for
from liger_perf_bot.store.database import Store
from liger_perf_workflows.liger.paths import kernel_file
from tests.bot import official, warm_runners


@pytest.fixture(scope="session", autouse=True)
def keys_parsed_once():
    """Parsing an RSA key checks its primes, and hundreds of bots sign with the same one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jwt.algorithms, "load_pem_private_key", cache(jwt.algorithms.load_pem_private_key))
        yield


@pytest.fixture
def described():
    """An observer for the stand-in. When the test ends, every call is checked against GitHub's description."""
    exchanges = []
    yield exchanges.append
    if may_go_without(shutil.which("npm")):
        return
    for exchange in exchanges:
        official.check(exchange)


@pytest.fixture(scope="session")
def runner_command(pytestconfig):
    server = [sys.executable, "-c", "from tests.bot.warm_runners import serve; serve()"]
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(f"{folder}/runners")
        listener.listen()
        with subprocess.Popen(server, stdin=listener, cwd=pytestconfig.rootpath) as process:
            yield warm_runners.command(listener.getsockname())
            process.kill()


@pytest.fixture(scope="session")
def give_database(tmp_path_factory):
    """Copies an empty database for a stand-in's bot, which is quicker than migrating one for each test."""
    folder = tmp_path_factory.mktemp("migrated")
    Store(folder).engine.dispose()
    return lambda github: shutil.copytree(folder, settings_for(github)["data_folder"])


@pytest.fixture
def start(tmp_path, described, give_database, runner_command):
    """Starts a bot on a repository whose one kernel, `geglu`, follows the script."""
    with ExitStack() as stack:

        def start(script=None, files=None, prepare=lambda github: None, **settings):
            for name, content in {
                kernel_file("geglu"): scripted.kernel_source(**script or {}),
                **(files or {}),
            }.items():
                (tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / "source" / name).write_text(content)
            options = {"workflows": scripted.WORKFLOWS, "runner_command": runner_command, "timeout": 60}
            quick = {"tick_seconds": 0.05, "poll_seconds": 0.03, "status_seconds": 0.1}
            return stack.enter_context(
                harness(
                    tmp_path / "source",
                    environment={"LIGER_PERF_CACHE": str(tmp_path / "cache")},
                    prepare=lambda github: (github.observers.append(described), give_database(github), prepare(github)),
                    **options | quick | settings,
                )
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


@pytest.fixture
def findings():
    return lambda thread, stage="measure": json.loads((thread.workspace / f"records/{stage}.json").read_text())
