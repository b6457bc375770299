import os
import shutil
from pathlib import Path

import pytest

from liger_perf_bot.launchers.local import visible_gpus
from liger_perf_workflows.releases import release

TOY = Path(__file__).parent / "toy_liger"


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
    """Compiled kernels carry over from test to test, but not from the user's own jobs."""
    return str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def cache(shared_cache, monkeypatch):
    monkeypatch.setenv("LIGER_PERF_CACHE", shared_cache)
    return shared_cache


@pytest.fixture
def toy(tmp_path):
    return Path(shutil.copytree(TOY, tmp_path / "toy", ignore=shutil.ignore_patterns("__pycache__", ".ruff_cache")))
