"""From a webhook to a page, through the real bot and the real stages, on made-up timings."""

import re

import requests

from tests.bot.made_up_gpu import gain
from tests.bot.pages.site import KERNELS, Page


def link_in(text, label):
    return re.search(rf"\[{label}\]\((\S+?)\)", text)[1]


def test_checks_fill_the_history_and_links_follow_the_repositorys_privacy(start, gpu):
    stand_in = start('schedule: "0 3 * * *"')
    github, url = stand_in.github, stand_in.bot.settings.public_url
    stand_in.thread().wait_until(stand_in.wait_for_checks)
    for backward in (1, 1.5):
        stand_in.push(gain(backward=backward))
        stand_in.calendar.advance(days=1)
        stand_in.wait_for_checks(gpu.run_any)
    history = Page(requests.get(re.search(rf"{url}/[^)\s]+", github.issues[0].text)[0]))
    assert "2 measurements" in history.text and history.rows[-2][3] == "+50% 150 µs"
    newest = next(link for link in history.attributes("a", "href") if "/jobs/" in link)
    check = Page(requests.get(f"{url}/{newest.lstrip('./')}"))
    assert "Asked by(schedule)" in check.text and "backward is 50% slower" in check.text

    # The webhook closes the pages at once, though GitHub said "public" a moment ago.
    github.private = True
    pull = stand_in.pull_request(gain(backward=9)).comment("/liger-perf bench")
    gpu.run()
    signed = link_in(pull.wait_for_end().status.text, "Details")
    plain, _, key = signed.partition("?key=")
    assert [requests.get(each).status_code for each in (plain, url + KERNELS, signed)] == [404, 404, 200]
    assert Page(requests.get(signed)).row("bench")[1] == "done"
    assert "2 measurements" in Page(requests.get(f"{url}{KERNELS}/kernels/gain", {"key": key})).text

    github.private = False
    assert link_in(pull.comment("/liger-perf status").last_answer, "Details") == plain
    assert requests.get(plain).status_code == 200


def test_pages_can_be_turned_off(start):
    stand_in = start(pages="off")
    assert "Details" not in stand_in.thread().comment("/liger-perf compare gain").job.status.text
    assert requests.get(stand_in.bot.settings.public_url).status_code == 404
