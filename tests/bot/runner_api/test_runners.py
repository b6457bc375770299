import os
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection

import pytest
import requests

from fixtures import scripted
from fixtures.messages_server import Stream, reply_events, serving
from liger_perf_bot.stand_in import READER, State
from liger_perf_workflows import archive, wire
from liger_perf_workflows.request import Device

ROUTES = [("GET", wire.SOURCE), ("GET", wire.WORKSPACE), ("PUT", wire.WORKSPACE), ("POST", wire.RESULT)]
ROUTES += [("POST", wire.HEARTBEAT), ("POST", "/runner/v1/model/v1/messages")]


@pytest.fixture
def runner_command():
    """Here each runner is the very process that the launcher starts."""
    return scripted.COMMAND


def is_working(thread):
    return "Working on @\u200bmeasure (1 of 3)" in thread.job.status.text


@pytest.fixture
def by_hand(start, tmp_path):
    """Starts a bot whose runners only note their tickets, so that the test can speak for them."""
    notes = tmp_path / "tickets"
    notes.touch()

    class ByHand:
        def __init__(self, script=None, **settings):
            command = ["sh", "-c", f'echo "${wire.TICKET_VARIABLE}" >> "$0"; exec sleep 60', str(notes)]
            self.stand_in = start(script, launcher="command", launch_command=command, **settings)
            self.url = self.stand_in.bot.settings.runner_url
            self.thread = self.stand_in.thread().comment("/liger-perf measure geglu")

        def ticket(self, launch):
            return self.thread.wait_until(lambda: notes.read_text().split()[launch - 1 :])[0]

        def call(self, credential, method, route, data=b""):
            return requests.request(
                method, self.url + route, data=data, headers={"Authorization": f"Bearer {credential}"}
            )

        def claim(self, launch):
            claim = wire.Claim(token=f"token-{launch}".ljust(32, "x"))
            assert self.call(self.ticket(launch), "POST", wire.CLAIM, claim.model_dump_json()).status_code == 200
            return claim.token

        def runner(self, launch):
            job = {wire.URL_VARIABLE: self.url, wire.TICKET_VARIABLE: self.ticket(launch)}
            environment = os.environ | job | {"LIGER_PERF_CACHE": str(tmp_path)}
            return subprocess.Popen(scripted.COMMAND, env=environment, stderr=subprocess.PIPE, text=True)

    return ByHand


def test_status_cancel_and_retry(start, hold, said):
    thread = start({"hold": str(hold)}).thread().comment("/liger-perf measure geglu")
    thread.wait_until(lambda: is_working(thread))
    said(thread.comment("/liger-perf status", by=READER).last_answer)
    said(thread.last_answer)
    said(thread.comment("/liger-perf tune geglu").last_answer)
    first, cleaned = thread.job.key, hold.with_suffix(".cleaned")
    assert thread.comment("/liger-perf retry").job.key != first
    thread.wait_until(lambda: cleaned.exists() and is_working(thread))
    cleaned.unlink()
    said(thread.comment("/liger-perf cancel", by=READER).last_answer)

    assert thread.comment("/liger-perf cancel").job.state is State.CANCELLED
    said(thread.last_answer)
    thread.wait_until(cleaned.exists)
    said(thread.comment("/liger-perf cancel").last_answer)

    hold.unlink()
    assert thread.comment("/liger-perf retry").wait_for_end().state is State.DONE
    said(thread.last_answer)


def test_one_job_runs_on_each_gpu(start, hold, findings):
    stand_in = start({"hold": str(hold)}, device=Device.CUDA, gpus=["0", "1"])
    threads = [stand_in.thread().comment("/liger-perf measure geglu") for _ in range(3)]
    threads[0].wait_until(lambda: is_working(threads[0]) and is_working(threads[1]))
    assert "waiting for a runner" in threads[2].job.status.text
    hold.unlink()
    assert [thread.wait_for_end().state for thread in threads] == [State.DONE] * 3
    assert [findings(thread)["environment"]["CUDA_VISIBLE_DEVICES"] for thread in threads[:2]] == ["0", "1"]


def test_a_waiting_job_holds_no_runner(stand_in):
    waiting, other = stand_in.thread(), stand_in.thread()
    waiting.comment("/liger-perf tune geglu").wait_for_checkpoint()
    assert other.comment("/liger-perf measure geglu").wait_for_end().state is State.DONE
    assert waiting.job.state is State.AWAITING_APPROVAL


def test_a_stage_sees_its_settings_and_no_secret(start, monkeypatch, findings):
    secrets = ["LIGER_PERF_BOT_WEBHOOK_SECRET", "ANTHROPIC_API_KEY", "GITHUB_TOKEN"]
    for name in [*secrets, "LIGER_PERF_SCRIPT_RUNS", "TRITON_CACHE_DIR"]:
        monkeypatch.setenv(name, "value")
    thread = start().thread()
    thread.comment("/liger-perf measure geglu").wait_for_end()
    seen = findings(thread)["environment"]
    assert seen["LIGER_PERF_SCRIPT_RUNS"] == seen["TRITON_CACHE_DIR"] == "value"
    assert not {*secrets, wire.TICKET_VARIABLE} & set(seen)


def test_a_dead_runners_stage_goes_on_from_its_last_upload(start, tmp_path, monkeypatch, findings, said):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    thread = start({"die": "once"}).thread()
    assert len(thread.comment("/liger-perf measure geglu").wait_for_end().machines) == 2
    said(thread.last_answer)
    assert findings(thread)["environment"]["TMPDIR"].startswith(str(tmp_path / "liger-perf-"))
    thread.wait_until(lambda: not list(tmp_path.glob("liger-perf-*")))


@pytest.mark.parametrize(
    ("script", "settings", "answer"),
    [
        ({"die": "always"}, {}, "The runner died on attempt 3 of 3: it was killed by signal 9."),
        ({}, {"runner_command": ["/missing/runner"]}, "it could not be started: No such file or directory."),
        ({"crash": True}, {}, "The runner hit an error of its own: ZeroDivisionError: division by zero"),
        ({"refuse": "No `x`, @all <b> fixes #1"}, {}, "No `x`, @\u200ball &lt;b&gt; fixes #\u200b1"),
        ({}, {"runner_command": ["sleep", "60"], "stage_seconds": 0.2}, "The stage didn't finish within 0.2 s."),
    ],
)
def test_a_stage_that_cannot_finish_is_explained(start, script, settings, answer, said):
    stand_in = start(script, **settings)
    thread = stand_in.thread()
    assert thread.comment("/liger-perf tune geglu auto").wait_for_end().state is State.FAILED
    said(thread.last_answer)
    assert answer in thread.last_answer
    assert not stand_in.github.pull_requests


def test_a_silent_runner_is_replaced_and_its_token_opens_nothing(by_hand, said):
    hand = by_hand(lease_seconds=2, most_attempts=2)
    stale, _ = hand.claim(1), hand.claim(2)
    for method, route in ROUTES:
        assert hand.call(stale, method, route, '{"ending": "finished"}').status_code == wire.FENCED
        assert hand.call("made-up", method, route).status_code == 401
    assert hand.thread.wait_for_end().state is State.FAILED
    said(hand.thread.last_answer)


def test_a_runner_launched_twice_claims_nothing_and_a_spent_ticket_opens_nothing(by_hand):
    hand = by_hand()
    assert hand.claim(1) == hand.claim(1)
    second = hand.runner(1)
    assert (second.communicate()[1], second.returncode) == ("Another runner has claimed this attempt.\n", 3)
    assert {hand.call(hand.ticket(1), *route).status_code for route in ROUTES} == {401}
    assert hand.thread.job.state is State.RUNNING


def test_a_runners_token_reaches_only_its_own_job(by_hand, tmp_path):
    hand = by_hand(slots="2")
    mine = hand.claim(1)
    other = hand.stand_in.thread().comment("/liger-perf measure geglu")
    stolen = wire.Claim(token=mine).model_dump_json()
    assert hand.call(hand.ticket(2), "POST", wire.CLAIM, stolen).status_code == wire.FENCED
    assert hand.call(mine, "POST", wire.CLAIM, stolen).status_code == 401
    theirs = hand.claim(2)
    hand.call(theirs, "PUT", wire.WORKSPACE, packed(tmp_path, "theirs"))
    assert archive.read(hand.call(mine, "GET", wire.WORKSPACE).content) == {}
    hand.call(mine, "POST", wire.RESULT, '{"ending": "refused", "cause": "No"}')
    assert (hand.thread.wait_for_end().state, other.job.state) == (State.FAILED, State.RUNNING)


def test_a_runner_that_its_launcher_cannot_reach_stops_once_cancelled(by_hand, hold):
    hand = by_hand({"hold": str(hold)}, lease_seconds=10)
    with hand.runner(1) as runner:
        try:
            hand.thread.wait_until(lambda: is_working(hand.thread))
            hand.thread.comment("/liger-perf cancel")
            assert runner.wait(20) == 3
        finally:
            runner.kill()
    assert hold.with_suffix(".cleaned").exists()


def packed(folder, notes):
    (folder / "work").mkdir()
    (folder / "work/notes.md").write_text(notes)
    return archive.pack(folder / "work")


def test_what_a_runner_sends_is_bounded_and_checked(by_hand, tmp_path, database_url, said):
    hand = by_hand(database_url=database_url)
    old = hand.call(hand.ticket(1), "POST", wire.CLAIM, '{"runner": "a"}')
    assert (old.status_code, old.text) == (
        422,
        "This bot speaks protocol 4 to runners. Install the same liger-perf on both.",
    )
    token = hand.claim(1)
    assert hand.call(token, "PUT", wire.WORKSPACE, packed(tmp_path, "kept")).status_code == 204
    reply = hand.call(token, "PUT", wire.WORKSPACE, b"not a tar archive")
    assert (reply.status_code, reply.text) == (422, "The workspace's archive is damaged.")
    assert hand.call(token, "POST", wire.HEARTBEAT, b" " * 2**17).status_code == 413
    # Refused on its headers alone: no body is ever sent.
    with closing(HTTPConnection(hand.url.removeprefix("http://"), timeout=10)) as connection:
        headers = {"Authorization": f"Bearer {token}", "Content-Length": str(archive.MOST_BYTES + 1)}
        connection.request("PUT", wire.WORKSPACE, headers=headers)
        assert connection.getresponse().read() == b"The body is larger than 134,217,728 bytes."
    assert (hand.thread.workspace / "notes.md").read_text() == "kept"

    hand.call(token, "POST", wire.HEARTBEAT, r'{"progress": {"doing": "a\u0000", "done": 0, "total": 0}}')
    hand.call(token, "POST", wire.RESULT, r'{"ending": "crashed", "cause": "a\u0000b"}')
    assert hand.thread.wait_for_end().state is State.FAILED
    said(hand.thread.last_answer)


def test_a_finished_stage_needs_its_records(by_hand, said):
    hand = by_hand()
    hand.call(hand.claim(1), "POST", wire.RESULT, '{"ending": "finished"}')
    assert hand.thread.wait_for_end().state is State.FAILED
    said(hand.thread.last_answer)


def test_a_runner_reaches_the_model_within_its_jobs_budget_and_without_the_key(start, findings):
    keys = []

    def answer(call):
        keys.append((call.headers["authorization"], call.headers["anthropic-workspace-id"]))
        return Stream(reply_events("Hello", "any", input_tokens=900, output_tokens=50))

    with serving(answer) as url:
        files = {".github/liger-perf.yml": "budgets: {model_tokens: 2000}"}
        access = {"anthropic_api_key": "the-key", "anthropic_base_url": url, "anthropic_workspace_id": "wrkspc_01"}
        thread = start(files=files, **access).thread()
        thread.comment("/liger-perf optimize geglu auto").wait_for_end()
    said = [findings(thread, stage)["model_said"] for stage in ("profile", "search", "finalize")]
    assert said == ["Hello after 0 tokens", "Hello after 950 tokens", "HTTP 402"]
    assert keys == [("Bearer the-key", "wrkspc_01")] * 2
    assert "the-key" not in findings(thread, "search")["environment"].values()


def test_run_job_says_what_it_needs():
    runner = subprocess.run([sys.executable, scripted.__file__], capture_output=True, text=True)
    assert runner.returncode == 2
    assert wire.URL_VARIABLE in runner.stderr
