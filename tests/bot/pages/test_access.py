import hashlib
import time
from urllib.parse import parse_qs, urlsplit

import jwt
import pytest
import requests

from liger_perf_bot.config.settings import Settings
from liger_perf_bot.page_access import links, visibility
from liger_perf_bot.stand_in.world.state import REPOSITORY, REPOSITORY_ID
from liger_perf_bot.store.tables import State
from tests.bot.pages.site import DAY, KERNELS, PNG, Page, figure

THE_REPOSITORY = f"/repos/{REPOSITORY}$"


def key_of(site, job):
    return parse_qs(urlsplit(links.job_page(site.bot, job)).query).get("key", [None])[0]


def transaction(site, private):
    """A reader comes a minute later, which has the bot ask."""
    site.github.private = private
    site.let_pass(visibility.ASK_SECONDS)
    site.get("/")


def test_every_page_of_a_private_repository_needs_its_key(site, job):
    job.workspace.write("plots/time.png", PNG)
    added = site.finish("profile", job.search({"forward": 0.5}).workspace, state=State.RUNNING)
    site.add_job(kernel="ended")
    own = f"/jobs/{added.key}"
    paths = [own, f"{own}/variants/1", f"{own}/plots/{hashlib.sha256(PNG).hexdigest()[:16]}.png"]
    paths += [KERNELS, f"{KERNELS}/kernels/gain", f"{KERNELS}/history.csv"]
    assert {site.get(path).status_code for path in paths} == {200}
    assert key_of(site, added) is None

    transaction(site, private=True)
    nowhere = site.page("/jobs/none", 404).text
    assert {site.page(path, 404).text for path in [*paths, f"{KERNELS}/kernels/none"]} == {nowhere}
    assert site.page("/").rows == [] and REPOSITORY not in site.get("/").text
    assert {site.get(path, key=key_of(site, added)).status_code for path in paths} == {200}

    with requests.Session() as reader:
        first = reader.get(links.job_page(site.bot, added))
        assert "HttpOnly" in first.headers["set-cookie"]
        assert (first.headers["cache-control"], first.headers["referrer-policy"]) == ("no-store", "no-referrer")
        assert {reader.get(site.url + path).status_code for path in paths} == {200}
        assert Page(reader.get(site.url)).row("optimize ended")


def test_a_key_opens_one_repository_for_a_week(start, monkeypatch):
    site = start(repositories="stand-in/*")
    ours, theirs = site.add_job(), site.add_job(repository="stand-in/other", repository_id=REPOSITORY_ID + 5)
    transaction(site, private=True)
    key, path, now = key_of(site, ours), f"/jobs/{ours.key}", time.time()
    assert [site.get(f"/jobs/{each.key}", key=key).status_code for each in (ours, theirs)] == [200, 404]
    assert "stand-in/other" not in site.get("/", key=key).text
    claims = jwt.decode(key, options={"verify_signature": False})
    assert 6 * DAY - 1 <= claims["exp"] - now <= 7 * DAY
    for forged in (jwt.encode(claims, "x" * 32), jwt.encode(claims, None, "none"), key[:-4], "é\0", ""):
        assert site.get(path, key=forged).status_code == 404
    with monkeypatch.context() as earlier:
        earlier.setattr(links, "time", type("LastWeek", (), {"time": lambda: now - 7 * DAY}))
        old = key_of(site, ours)
    assert (
        "comment /liger-perf status under a job or a check's issue for a new one" in site.page(path, 404, key=old).text
    )


def test_a_key_that_anyone_could_have_read_is_void(site):
    added = site.add_job()
    transaction(site, private=True)
    exposed = key_of(site, added)
    transaction(site, private=False)
    transaction(site, private=True)
    assert [site.get(f"/jobs/{added.key}", key=each).status_code for each in (exposed, key_of(site, added))] == [
        404,
        200,
    ]


def test_a_new_secret_voids_all_keys(start):
    before, after = (start(pages="signed", page_secret=letter * 32) for letter in "ab")
    added = before.add_job()
    path, key = f"/jobs/{added.key}", key_of(before, added)
    assert [each.status_code for each in (before.get(path), before.get(path, key=key), after.get(path, key=key))] == [
        404,
        200,
        404,
    ]


def test_pages_close_when_github_cannot_say_that_the_repository_is_public(site_on_each_database):
    site = site_on_each_database
    site.measure(figure())

    def status_after(seconds, failure=None):
        site.github.faults.clear()
        if failure:
            site.github.fail("GET", THE_REPOSITORY, failure, times=9)
        site.let_pass(seconds)
        return site.get(KERNELS).status_code

    assert status_after(0, 500) == 404
    assert status_after(60) == 200
    assert status_after(60, 500) == 200
    assert status_after(visibility.TRUST_SECONDS, 500) == 404
    assert status_after(60) == 200
    assert status_after(60, 404) == 404


def test_readers_cost_one_call_a_minute(site):
    site.add_job()
    before = len(site.github.calls)
    for _ in range(3):
        site.page(KERNELS)
    assert sum(call.path.endswith(REPOSITORY) for call in site.github.calls[before:]) == 1


def test_a_public_repository_opens_nothing_of_the_one_whose_name_it_took(site):
    old = site.measure(figure("secret"), repository_id=REPOSITORY_ID + 5)
    assert [site.get(path).status_code for path in (f"/jobs/{old.key}", KERNELS)] == [404, 404]
    site.measure(figure())
    assert site.get(f"/jobs/{old.key}").status_code == 404
    assert [row[0] for row in site.page(KERNELS).rows[1:]] == ["gain"]


def test_a_repository_that_is_no_longer_served_has_no_pages(start):
    site = start(repositories="someone/else")
    assert site.get(f"/jobs/{site.add_job().key}").status_code == 404


@pytest.mark.parametrize(
    ("github", "access"),
    [("https://github.com", "public"), ("https://git.example.com", "signed"), ("https://a.ghe.com", "signed")],
)
def test_an_enterprise_servers_public_repositories_need_keys_too(github, access):
    settings = Settings(
        app_id=1, private_key="k", webhook_secret="s", repositories="a/b", github_url=github, pages=None
    )
    assert settings.page_access == access
