import re

import pytest

from fixtures.made_up import Job
from liger_perf_workflows.options.parsing import parse_request, parse_sizes
from liger_perf_workflows.record import Refusal


def taking(time, memory, **more):
    return {"forward": time, "backward": time, "memory": memory, **more}


def offered_options(job):
    return [option for found in re.findall(r"`([^`]*memory=[^`]*)`", job.outcome.message) for option in found.split()]


@pytest.mark.parametrize(
    ("goal", "variants", "options"),
    [
        ("balanced", [taking(0.5, 1.06)], ["memory=+6%"]),
        ("balanced", [taking(0.5, 1, other={"memory": 1.201})], ["memory=+21%"]),
        ("balanced", [taking(0.8, 1.5)], ["goal=speed", "memory=+50%"]),
        ("speed", [taking(0.8, 1.5)], ["memory=+50%"]),
        ("balanced", [taking(0.5, 1.1, keeps="output 0")], ["memory=+25%"]),
        ("speed", [taking(0.9, 1), taking(0.8, 1.1), taking(0.5, 1.3)], ["memory=+30%"]),
    ],
)
def test_the_options_that_are_offered_make_that_variant_win(tmp_path, goal, variants, options):
    job = Job(tmp_path / "first", goal=goal).search(*variants)
    last = f"v{len(variants)}"
    assert (offered_options(job), last in job.offered) == (options, False)
    request = parse_request("gain", options, {"goal": goal})
    again = Job(tmp_path / "second", goal=request.goal, memory=request.extra_memory).search(*variants)
    assert (again.offered[0], offered_options(again)) == (last, [])


@pytest.mark.parametrize(
    "variants",
    [
        [taking(1, 1.2)],
        [taking(0.5, 1), taking(0.6, 1.2)],
        [taking(0.5, 1.2, host=3)],
        [taking(0.5, 1.2, wrong="smoke")],
        [taking(0.5, 12)],
    ],
)
def test_nothing_is_offered_where_memory_would_buy_nothing(tmp_path, variants):
    assert offered_options(Job(tmp_path, goal="speed").search(*variants)) == []


def test_the_offer_and_the_pull_request_state_the_price(tmp_path, said):
    said(Job(tmp_path / "first").search(taking(0.5, 1.2)).outcome.message)
    said(Job(tmp_path / "second", memory=20).search(taking(0.5, 1.2)).finalize().pull_requests[0].body)


def test_the_pull_request_says_what_each_layer_would_keep(tmp_path):
    (pull_request,) = Job(tmp_path, memory=25).search(taking(0.5, 1, keeps="output 0")).finalize().pull_requests
    assert "can add up to 32.0 MB to each layer of a model" in pull_request.body


@pytest.mark.parametrize(("allowed", "memory", "wins"), [(20, 1.2, True), (20, 1.21, False), (0, 1.01, False)])
def test_the_allowance_takes_the_place_of_the_limit(tmp_path, allowed, memory, wins):
    assert bool(Job(tmp_path, memory=allowed).search(taking(0.5, memory)).offered) == wins


@pytest.mark.parametrize("typed", ["memory=+20%", "memory=20%,", "--memory +20%", "Memory: +20 %", "memory=+20.0%."])
def test_the_option_as_people_type_it(typed):
    request = parse_request("gain", typed.split())
    assert (request.as_json()["memory"], request.typed_options()) == (20, {"memory": "+20%"})


@pytest.mark.parametrize("typed", ["memory=20", "memory=-5%", "memory=2GB", "memory=1001%", "goal=memory memory=+9%"])
def test_other_values_are_refused(typed):
    with pytest.raises(Refusal, match="memory"):
        parse_request("gain", typed.split())


def test_only_a_search_takes_it_and_a_default_can_be_taken_back():
    with pytest.raises(Refusal, match="memory"):
        parse_sizes("profile", "gain", ["memory=+20%"], {})
    assert "memory" not in parse_request("gain", ["memory=none"], {"memory": "+20%"}).as_json()
