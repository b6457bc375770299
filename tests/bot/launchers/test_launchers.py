import os
import sys

import pytest

from fixtures import scripted
from liger_perf_bot.config.settings import Settings
from liger_perf_bot.launchers.command import CommandLauncher
from liger_perf_bot.stand_in import State, User
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import Device

WRITER = User("writer", "write")


@pytest.fixture
def fleet(start, tmp_path):
    """A `command` launcher whose program only submits: it notes its arguments and exits."""
    notes = tmp_path / "notes"
    notes.touch()

    def fleet(**settings):
        def note(*words):
            return ["sh", "-c", 'echo "$*" >> "$0"', str(notes), *words]

        commands = {"launch_command": note("start", "{gpu}/{slot}", "{name}"), "stop_command": note("stop", "{name}")}
        return start(launcher="command", **commands | settings), lambda: notes.read_text().splitlines()

    return fleet


def test_a_command_runs_with_no_shell_and_none_of_the_bots_secrets(start, findings, tmp_path, monkeypatch):
    monkeypatch.setenv("LIGER_PERF_BOT_WEBHOOK_SECRET", "hush")
    monkeypatch.setenv("LIGER_PERF_CACHE", str(tmp_path))
    command = f"env 'NOTE={{name}} $(id); {{\"a\": 1}}' {sys.executable} {scripted.__file__}"
    thread = start(launcher="command", launch_command=command).thread()
    job = thread.comment("/liger-perf measure geglu").wait_for_end()
    seen = findings(thread)["environment"]
    assert seen["NOTE"] == f'{job.key}-1 $(id); {{"a": 1}}'
    assert "hush" not in seen.values()


def test_a_misspelt_placeholder_is_refused():
    settings = Settings.model_construct(launch_command=("srun", "--job-name={nmae}"))
    with pytest.raises(Refusal, match="Did you mean `name`"):
        CommandLauncher(settings)


def test_jobs_go_to_their_family_and_cancel_runs_the_stop_command(fleet, said):
    stand_in, notes = fleet(slots="hopper=1, Ampere=1")
    first, second, third, fourth = (
        stand_in.thread().comment(f"/liger-perf measure geglu gpu={family}")
        for family in ("hopper", "hopper", "ampere", "blackwell")
    )
    assert fourth.wait_for_end().state is State.FAILED
    said(fourth.last_answer)
    third.wait_until(lambda: len(notes()) == 2)
    assert set(notes()) == {f"start hopper/0 {first.job.key}-1", f"start ampere/0 {third.job.key}-1"}
    first.comment("/liger-perf cancel").wait_until(lambda: len(notes()) == 4)
    assert notes()[2:] == [f"stop {first.job.key}-1", f"start hopper/0 {second.job.key}-1"]


def test_people_take_turns_and_see_their_place(fleet, said):
    stand_in, _ = fleet()
    running, second, third = (stand_in.thread().comment("/liger-perf measure geglu") for _ in range(3))
    latecomer = stand_in.thread().comment("/liger-perf measure geglu", by=WRITER)
    for place, thread in enumerate((latecomer, second, third), 1):
        thread.wait_until(lambda: f"number {place} in the queue" in thread.job.status.text)  # noqa: B023
    said(third.comment("/liger-perf status").last_answer)
    running.comment("/liger-perf cancel").wait_until(lambda: latecomer.job.state is State.RUNNING)
    assert second.job.state is State.QUEUED


def test_one_person_gets_only_so_many_gpus_and_jobs(fleet, said):
    stand_in, _ = fleet(slots="3", gpus_per_person=1, jobs_per_person=2)
    first, second, third = (stand_in.thread().comment("/liger-perf measure geglu") for _ in range(3))
    said(third.last_answer)
    third.comment("/liger-perf measure geglu", by=WRITER).wait_until(lambda: third.job.state is State.RUNNING)
    assert (first.job.state, second.job.state) == (State.RUNNING, State.QUEUED)


def test_a_wait_for_a_runner_has_a_deadline(fleet, said):
    stand_in, _ = fleet(queue_seconds=3)
    stand_in.thread().comment("/liger-perf measure geglu")
    thread = stand_in.thread().comment("/liger-perf measure geglu")
    assert thread.wait_for_end().state is State.FAILED
    said(thread.last_answer)


def test_a_runner_that_never_comes_is_replaced(fleet, said):
    stand_in, _ = fleet(start_seconds=0.1, lease_seconds=0.1)
    thread = stand_in.thread().comment("/liger-perf measure geglu")
    assert len(thread.wait_for_end().machines) == 3
    said(thread.last_answer)


def test_local_gpus_are_told_apart_by_family_and_a_job_keeps_its_own(start, findings, tmp_path, monkeypatch, hold):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho '0, GPU-a, 8.0'; echo '1, GPU-h, 9.0'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    stand_in = start({"hold": str(hold)}, device=Device.CUDA)
    stand_in.thread().comment("/liger-perf measure geglu gpu=ampere")
    thread = stand_in.thread().comment("/liger-perf tune geglu")
    thread.wait_until(lambda: thread.job.state is State.RUNNING)
    hold.unlink()
    thread.wait_for_checkpoint().react("+1")
    thread.wait_for_end()
    gpus = [findings(thread, stage)["environment"]["CUDA_VISIBLE_DEVICES"] for stage in ("search", "finalize")]
    assert gpus == ["GPU-h", "GPU-h"]
