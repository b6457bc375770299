from contextlib import ExitStack

import pytest

from liger_perf_bot.stand_in.harness import github_on_loopback
from tests.bot.conftest import database_url, postgres  # noqa: F401
from tests.conftest import TOY
from tests.pages.site import site_of
from tests.workflows.made_up import Job


@pytest.fixture(scope="session")
def shared_github():
    with github_on_loopback(TOY) as github:
        yield github


@pytest.fixture
def start(shared_github, tmp_path):
    shared_github.private = False
    shared_github.faults.clear()
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(site_of(shared_github, tmp_path / "data", **settings))


@pytest.fixture
def site(start):
    return start()


@pytest.fixture
def job(tmp_path):
    """An optimize job on made-up timings, after its profile."""
    return Job(tmp_path / "gain")
