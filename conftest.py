import gc
import os
import re
import shutil
from pathlib import Path

import pytest

from fixtures import TOY
from fixtures.few_cases import thin_out
from fixtures.postgres import postgresql
from liger_perf_bot.launchers.local import visible_gpus
from liger_perf_workflows.liger.releases import release

pytest_plugins = ["fixtures.toy_models"]
# Their tests take up to two minutes each. One that started last would keep the other workers waiting.
SLOW = ("tests/end_to_end/", "benchmarks/tests/test_bot_faults.py", "benchmarks/tests/test_replay.py")
# What differs from run to run in a message.
UNSTEADY = {
    "URL": r"http://127\.0\.0\.1:\d+[^\s)]*",
    "PATH": r"/\S*pytest-of-[^\s`)]*",
    "HASH": r"\b[0-9a-f]{7,}\b",
    "DATE": r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?",
    "DURATION": r"\b[\d.]+ (s|min)\b",
}


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The tests import torch and much else, which every full garbage collection would walk again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """`--dist worksteal` hands each worker an equal run of the list. Each run gets slow tests at its head."""
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    if workers == 1:
        return
    slow = [item for item in items if item.nodeid.startswith(SLOW)]
    quick = [item for item in items if not item.nodeid.startswith(SLOW)]
    left, items[:] = len(items), []
    for worker in range(workers):
        size = left // (workers - worker)
        head = slow[worker::workers]
        rest = max(size - len(head), 0) if worker < workers - 1 else len(quick)
        items += head + quick[:rest]
        left, quick = left - size, quick[rest:]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not visible_gpus(os.environ):
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session", autouse=True)
def no_live_model():
    """A developer's own key would send the tests' searches to the live API."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("ANTHROPIC_API_KEY", raising=False)
        yield


@pytest.fixture(scope="session")
def liger():
    return Path(os.environ.get("LIGER_PERF_TEST_REPO") or release()).absolute()


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    """Compiled kernels carry over from test to test and worker to worker, but not from the user's own jobs."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "cache"
    folder.mkdir(exist_ok=True)
    return str(folder)


@pytest.fixture
def cache(shared_cache, monkeypatch):
    monkeypatch.setenv("LIGER_PERF_CACHE", shared_cache)
    return shared_cache


@pytest.fixture
def few_cases(monkeypatch):
    thin_out(monkeypatch.setattr)


@pytest.fixture
def said(snapshot):
    """Holds a whole message to its snapshot."""

    def check(message):
        for name, pattern in UNSTEADY.items():
            message = re.sub(pattern, name, message)
        assert message == snapshot

    return check


@pytest.fixture
def toy(tmp_path):
    return Path(shutil.copytree(TOY, tmp_path / "toy", ignore=shutil.ignore_patterns("__pycache__", ".ruff_cache")))


@pytest.fixture(scope="session")
def postgres():
    with postgresql() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    return request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None
