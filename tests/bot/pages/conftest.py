from contextlib import ExitStack

import pytest

from fixtures import TOY
from fixtures.made_up import Job
from liger_perf_bot.stand_in.harness import github_on_loopback
from liger_perf_bot.store.base import Base
from tests.bot.pages.site import Site, site_of


@pytest.fixture(scope="session")
def shared_site(tmp_path_factory):
    with github_on_loopback(TOY) as github, site_of(github, tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture
def site(shared_site):
    """Emptied rather than started anew, which takes longer than most of these tests."""
    github, bot = shared_site.github, shared_site.bot
    github.private = False
    github.faults.clear()
    with bot.store.engine.begin() as connection:
        for table in reversed(Base.metadata.sorted_tables):
            connection.execute(table.delete())
    return Site(bot, github, shared_site.url)


@pytest.fixture
def start(site, tmp_path):
    """For a site with other settings."""
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(site_of(site.github, tmp_path / "data", **settings))


@pytest.fixture
def site_on_each_database(site, start, database_url):
    return start(database_url=database_url) if database_url else site


@pytest.fixture
def job(tmp_path):
    """An optimize job on made-up timings, after its profile."""
    return Job(tmp_path / "gain")
