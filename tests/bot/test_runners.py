import json
import os
import subprocess
import sys

import pytest
import requests

from liger_perf_bot.stand_in import READER, State
from liger_perf_workflows import archive, wire
from liger_perf_workflows.request import Device
from tests.bot import scripted


def is_working(thread):
    return "Working on @\u200bmeasure (1 of 3)" in thread.job.status.text


@pytest.fixture
def by_hand(start, tmp_path):
    """Starts a bot whose runners only note their tokens, so that the test can speak for them."""
    notes = tmp_path / "tokens"
    notes.touch()

    def by_hand(**settings):
        command = ["sh", "-c", f'echo "${wire.TOKEN_VARIABLE}" >> "$0"; exec sleep 60', str(notes)]
        stand_in = start(runner_command=command, **settings)
        thread = stand_in.thread().comment("/liger-perf measure geglu")

        def token(attempt):
            return thread.wait_until(lambda: notes.read_text().split()[attempt - 1 :])[0]

        def call(token, method, route, data=b""):
            headers = {"Authorization": f"Bearer {token}"}
            return requests.request(method, stand_in.bot.settings.runner_url + route, data=data, headers=headers)

        return stand_in, thread, token, call

    return by_hand


def test_status_cancel_and_retry(start, hold):
    thread = start({"hold": str(hold)}).thread().comment("/liger-perf measure geglu")
    thread.wait_until(lambda: is_working(thread))
    assert thread.comment("/liger-perf status", by=READER).last_answer.startswith("**`measure geglu`: running.**")
    assert "`measure geglu`, hasn't ended" in thread.comment("/liger-perf retry").last_answer
    assert "can cancel a job" in thread.comment("/liger-perf cancel", by=READER).last_answer

    assert thread.comment("/liger-perf cancel").job.state is State.CANCELLED
    assert thread.last_answer.startswith("**Cancelled** by `maintainer`.")
    thread.wait_until(hold.with_suffix(".cleaned").exists)
    assert "has already ended" in thread.comment("/liger-perf cancel").last_answer

    hold.unlink()
    assert thread.comment("/liger-perf retry").wait_for_end().state is State.DONE
    assert thread.last_answer == "Measured geglu; resumed: False"


def test_one_job_runs_on_each_gpu(start, hold):
    stand_in = start({"hold": str(hold)}, device=Device.CUDA, gpus=["0", "1"])
    threads = [stand_in.thread().comment("/liger-perf measure geglu") for _ in range(3)]
    threads[0].wait_until(lambda: is_working(threads[0]) and is_working(threads[1]))
    assert "waiting for a runner" in threads[2].job.status.text
    hold.unlink()
    assert [thread.wait_for_end().state for thread in threads] == [State.DONE] * 3
    assert [environment_of(thread)["CUDA_VISIBLE_DEVICES"] for thread in threads[:2]] == ["0", "1"]


def test_a_waiting_job_holds_no_runner(stand_in):
    waiting, other = stand_in.thread(), stand_in.thread()
    waiting.comment("/liger-perf tune geglu").wait_for_checkpoint()
    assert other.comment("/liger-perf measure geglu").wait_for_end().state is State.DONE
    assert waiting.job.state is State.AWAITING_APPROVAL


def test_a_stage_sees_its_settings_and_no_secret(start, monkeypatch):
    secrets = ["LIGER_PERF_BOT_WEBHOOK_SECRET", "ANTHROPIC_API_KEY", "GITHUB_TOKEN"]
    for name in [*secrets, "LIGER_PERF_SCRIPT_RUNS", "TRITON_CACHE_DIR"]:
        monkeypatch.setenv(name, "value")
    thread = start().thread()
    thread.comment("/liger-perf measure geglu").wait_for_end()
    seen = environment_of(thread)
    assert seen["LIGER_PERF_SCRIPT_RUNS"] == seen["TRITON_CACHE_DIR"] == "value"
    assert not {*secrets, wire.TOKEN_VARIABLE} & set(seen)


def environment_of(thread):
    return json.loads((thread.workspace / "records/measure.json").read_text())["environment"]


def test_a_dead_runners_stage_goes_on_from_its_last_upload(start, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    thread = start({"die": "once"}).thread()
    assert len(thread.comment("/liger-perf measure geglu").wait_for_end().machines) == 2
    assert thread.last_answer == "Measured geglu; resumed: True"
    assert environment_of(thread)["TMPDIR"].startswith(str(tmp_path / "liger-perf-"))
    thread.wait_until(lambda: not list(tmp_path.glob("liger-perf-*")))


@pytest.mark.parametrize(
    ("script", "settings", "answer"),
    [
        ({"die": "always"}, {}, "The runner died on attempt 2 of 2: it was killed by signal 9."),
        ({}, {"runner_command": ["/missing/runner"]}, "it could not be started: No such file or directory."),
        ({"crash": True}, {}, "The runner hit an error of its own: ZeroDivisionError: division by zero"),
        ({"refuse": "No `x`, @all <b> fixes #1"}, {}, "No `x`, @\u200ball &lt;b&gt; fixes #\u200b1"),
        ({}, {"runner_command": ["sleep", "60"], "stage_seconds": 0.2}, "The stage didn't finish within 0.2 s."),
    ],
)
def test_a_stage_that_cannot_finish_is_explained(start, script, settings, answer):
    stand_in = start(script, **settings)
    thread = stand_in.thread()
    assert thread.comment("/liger-perf tune geglu auto").wait_for_end().state is State.FAILED
    assert thread.last_answer.startswith("**Stopped at `search`.**")
    assert answer in thread.last_answer
    assert not stand_in.github.pull_requests


def test_a_silent_runner_is_replaced_and_its_token_opens_nothing(by_hand, tmp_path):
    _, thread, token, call = by_hand(lease_seconds=1.5)
    stale, current = token(1), token(2)
    assert call(current, "POST", wire.CLAIM, '{"runner": "a"}').json()["stage"] == "measure"
    routes = [("POST", wire.CLAIM), ("GET", wire.SOURCE), ("PUT", wire.WORKSPACE), ("POST", wire.RESULT)]
    for method, route in routes:
        assert call(stale, method, route, '{"runner": "a", "ending": "finished"}').status_code == wire.FENCED
        assert call("made-up", method, route).status_code == 401
    assert thread.wait_for_end().state is State.FAILED
    assert "it sent nothing for 1.5 s" in thread.last_answer


def test_a_runner_launched_twice_claims_nothing(by_hand):
    stand_in, thread, token, call = by_hand()
    for _ in range(2):
        assert call(token(1), "POST", wire.CLAIM, '{"runner": "first"}').status_code == 200
    job = {wire.URL_VARIABLE: stand_in.bot.settings.runner_url, wire.TOKEN_VARIABLE: token(1)}
    second = subprocess.run(scripted.COMMAND, env=os.environ | job, capture_output=True, text=True)
    assert (second.returncode, second.stderr) == (3, "Another runner has claimed this attempt.\n")
    assert thread.job.state is State.RUNNING


def test_a_runner_that_its_launcher_cannot_reach_stops_once_cancelled(start, hold, tmp_path):
    notes = tmp_path / "token"
    stand_in = start(
        {"hold": str(hold)},
        runner_command=["sh", "-c", f'echo "${wire.TOKEN_VARIABLE}" > "$0"; exec sleep 60', str(notes)],
        lease_seconds=6,
    )
    thread = stand_in.thread().comment("/liger-perf measure geglu")
    token = thread.wait_until(lambda: notes.exists() and notes.read_text().strip())
    job = {wire.URL_VARIABLE: stand_in.bot.settings.runner_url, wire.TOKEN_VARIABLE: token}
    runner = subprocess.Popen(scripted.COMMAND, env=os.environ | job | {"LIGER_PERF_CACHE": str(tmp_path)})
    try:
        thread.wait_until(lambda: is_working(thread))
        thread.comment("/liger-perf cancel")
        assert runner.wait(20) == 3
    finally:
        runner.kill()
    assert hold.with_suffix(".cleaned").exists()


def test_a_damaged_upload_is_refused_and_the_last_one_kept(by_hand, tmp_path):
    _, thread, token, call = by_hand()
    (tmp_path / "work").mkdir()
    (tmp_path / "work/notes.md").write_text("kept")
    assert call(token(1), "PUT", wire.WORKSPACE, archive.pack(tmp_path / "work")).status_code == 204
    reply = call(token(1), "PUT", wire.WORKSPACE, b"not a tar archive")
    assert (reply.status_code, reply.text) == (422, "The workspace's archive is damaged.")
    assert (thread.workspace / "notes.md").read_text() == "kept"

    call(token(1), "POST", wire.RESULT, '{"ending": "finished"}')
    assert thread.wait_for_end().state is State.FAILED
    assert "is missing or damaged" in thread.last_answer


def test_run_job_says_what_it_needs():
    runner = subprocess.run([sys.executable, scripted.__file__], capture_output=True, text=True)
    assert runner.returncode == 2
    assert wire.URL_VARIABLE in runner.stderr
