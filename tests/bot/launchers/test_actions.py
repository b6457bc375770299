import os
import shlex
import time

import pytest
import requests

from fixtures import ROOT, scripted
from liger_perf_bot.stand_in import State
from liger_perf_bot.stand_in.world.state import REPOSITORY
from liger_perf_runners.remote.bot_client import BotClient, Stopped
from liger_perf_workflows import wire

WORKFLOWS = {
    name: (ROOT / name).read_text() for name in (".github/workflows/liger-perf.yml", ".github/workflows/run-job.yml")
}
LABELS = {".github/liger-perf.yml": "runners:\n  hopper: [self-hosted, h100]\n  ampere: [self-hosted, a100]\n"}


@pytest.fixture
def on_actions(start, tmp_path):
    """The project's own workflow files, on runners whose `liger-perf` is the scripted one."""
    (tmp_path / "liger-perf").write_text(f"#!/bin/sh\nexec {shlex.join(scripted.COMMAND)}\n")
    (tmp_path / "liger-perf").chmod(0o755)

    def on_actions(script=None, runners=({"self-hosted", "h100"},), files=WORKFLOWS | LABELS, **settings):
        stand_in = start(script, files, launcher="actions", **settings)
        actions = stand_in.github.actions
        actions.runners += runners
        actions.runner_environment = os.environ | actions.runner_environment | {"PATH": f"{tmp_path}:{os.defpath}"}
        return stand_in, actions

    return on_actions


@pytest.mark.parametrize("names_its_runs", [True, False])
def test_a_job_runs_as_dispatched_workflows(on_actions, findings, names_its_runs):
    stand_in, actions = on_actions()
    actions.names_its_runs = names_its_runs
    thread = stand_in.thread().comment("/liger-perf tune geglu auto gpu=hopper")
    assert thread.wait_for_end().state is State.DONE
    assert len(thread.pull_requests) == 1
    thread.wait_until(lambda: [run.conclusion for run in actions.runs] == ["success"] * 2)
    assert {tuple(run.labels) for run in actions.runs} == {("self-hosted", "h100")}
    assert not [name for name in findings(thread, "search")["environment"] if name.startswith("ACTIONS_ID_TOKEN")]


def test_only_the_dispatched_runs_own_token_opens_the_claim(on_actions):
    stand_in, actions = on_actions(runners=(), slots="2")
    threads = [stand_in.thread().comment("/liger-perf measure geglu") for _ in range(2)]
    threads[0].wait_until(lambda: all("this run" in thread.job.status.text for thread in threads))
    (run, other_jobs_run), url = actions.runs, stand_in.bot.settings.runner_url

    def claim(token):
        body = wire.Claim(token="x" * 32, launch=f"{threads[0].job.key}-1").model_dump_json()
        return requests.post(url + wire.CLAIM, body, headers={"Authorization": f"Bearer {token}"}, timeout=30)

    workflows = f"{REPOSITORY}/.github/workflows"
    refused = [
        ("`repository_id`", actions.token(run, url, repository_id="2")),
        ("`workflow_ref`", actions.token(run, url, workflow_ref=f"{workflows}/ci.yml@refs/heads/main")),
        ("`workflow_ref`", actions.token(run, url, workflow_ref=f"{workflows}/liger-perf.yml@refs/heads/edited")),
        ("`event_name`", actions.token(run, url, event_name="pull_request")),
        ("`run_id`", actions.token(other_jobs_run, url)),
        ("`run_attempt`", actions.token(run, url, run_attempt="2")),
        ("Audience", actions.token(run, "http://127.0.0.1/another-bot")),
        ("issuer", actions.token(run, url, iss="http://127.0.0.1/another-issuer")),
        ("expired", actions.token(run, url, exp=int(time.time()) - 600)),
        ("Signature verification failed", actions.token(run, url, signed_with="app")),
        ("refused", "not-a-token"),
    ]
    for cause, token in refused:
        reply = claim(token)
        assert (reply.status_code, cause in reply.text) == (401, True), reply.text
    assert claim(actions.token(run, url)).json()["stage"] == "measure"


def test_a_lost_reply_dispatches_no_second_run_and_cancel_stops_the_first(on_actions, hold):
    stand_in, actions = on_actions({"hold": str(hold)})
    stand_in.github.fail("POST", "/dispatches$", after_effect=True)
    thread = stand_in.thread().comment("/liger-perf measure geglu")
    thread.wait_until(lambda: "Working on" in thread.job.status.text)
    (run,) = actions.runs
    assert f"/actions/runs/{run.id})" in thread.job.status.text
    thread.comment("/liger-perf cancel").wait_until(lambda: run.conclusion == "cancelled")
    assert hold.with_suffix(".cleaned").exists()


def test_a_run_that_ends_before_it_claims_is_replaced(on_actions, said):
    stand_in, actions = on_actions(most_attempts=2)
    actions.variables.clear()
    thread = stand_in.thread().comment("/liger-perf measure geglu")
    assert thread.wait_for_end().state is State.FAILED
    said(thread.last_answer)
    assert f"/actions/runs/{actions.runs[-1].id})" in thread.last_answer
    assert "The repository's Actions variable LIGER_PERF_URL must be the bot's address." in thread.runner_log


def test_a_runner_at_the_wrong_address_names_the_variable(stand_in):
    with pytest.raises(Stopped, match=r"no liger-perf bot at http.*/webhook\. Check .* LIGER_PERF_URL"):
        BotClient(stand_in.github.webhook_url, "launch-1", lambda: "proof").claim()


def test_slots_for_families_that_the_repository_does_not_list(on_actions, said):
    thread = on_actions(files=WORKFLOWS, slots="hopper=4,ampere=1")[0].thread().comment("/liger-perf measure geglu")
    assert thread.wait_for_end().state is State.FAILED
    said(thread.last_answer)


def test_a_missing_caller_is_named(on_actions, said):
    thread = on_actions(files={})[0].thread().comment("/liger-perf measure geglu")
    assert thread.wait_for_end().state is State.FAILED
    said(thread.last_answer)


def test_a_runs_patch_outside_the_kernels_files_is_refused(on_actions, said):
    stand_in, _ = on_actions({"path": ".github/workflows/liger-perf.yml"})
    thread = stand_in.thread().comment("/liger-perf tune geglu auto")
    assert thread.wait_for_end().state is State.FAILED
    said(thread.last_answer)
    assert stand_in.github.git.branches() == ["main"]
