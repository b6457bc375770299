"""Scheduled checks and their issues. The stand-in's calendar starts at noon."""

import re

import pytest
import requests

from fixtures.made_up import FILE, script_file
from liger_perf_bot.stand_in import READER
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.regressions.records import Check
from tests.bot.made_up_gpu import SETTINGS, gain

NIGHTLY = 'schedule: "0 3 * * *"'


@pytest.fixture
def nightly(start, gpu):
    """Starts a bot, and lets its first check take the baseline."""

    def nightly(yaml=NIGHTLY, **settings):
        stand_in = start(yaml, **settings)
        stand_in.thread().wait_until(stand_in.wait_for_checks)
        next_night(stand_in, gpu)
        return stand_in

    return nightly


def next_night(stand_in, gpu):
    stand_in.wait_for_checks()
    stand_in.calendar.advance(days=1)
    stand_in.wait_for_checks(gpu.run_any)
    return stand_in.github.issues


def said_in(stand_in, issue):
    return [comment.text.split()[0] for comment in stand_in.thread(issue.number).comments]


def test_a_slowdown_among_16_commits_gets_one_issue_until_it_is_reverted(nightly, gpu, said):
    stand_in = nightly()
    commits = [
        stand_in.push(gain(step=step, backward=1.1 if step >= 10 else 1), message=f"Step {step} for @someone")
        for step in range(16)
    ]
    stand_in.github.fail("POST", "/issues$", after_effect=True)
    (issue,) = next_night(stand_in, gpu)
    assert issue.title == f"[Perf] gain regressed at {commits[10][:12]}"
    said(issue.text)
    assert f"It came with [`{commits[10][:12]}`]({stand_in.github.page('/commit/' + commits[10])})." in issue.text
    said(issue.text)
    assert "| `gain` | " in issue.text
    plot = re.search(r"/blob/liger-perf/plots/(\S+\.png)\?raw=true", issue.text)[1]
    assert stand_in.read(plot, "liger-perf/plots").startswith(b"\x89PNG")

    first = issue.text
    assert (next_night(stand_in, gpu), issue.text, gpu.branch.measurements) == ([issue], first, [])
    stand_in.push(gain(backward=1.08))
    assert next_night(stand_in, gpu) == [issue]
    said(issue.text)
    assert (issue.state, said_in(stand_in, issue)) == ("open", [])

    stand_in.push(gain())
    assert next_night(stand_in, gpu) == [issue]
    assert (issue.state, issue.state_reason, said_in(stand_in, issue)) == ("closed", "completed", ["**Recovered:**"])


def test_replicas_run_a_check_once_and_make_up_for_downtime_once(nightly, gpu, postgres):
    stand_in = nightly(database_url=postgres.new_database())
    with stand_in.replica():
        next_night(stand_in, gpu)
        stand_in.calendar.advance(hours=14, minutes=59)
        stand_in.wait_for_checks(gpu.run_any)
    assert len(gpu.assignments) == 2
    with stand_in.bot_down():
        stand_in.calendar.advance(days=5)
    stand_in.wait_for_checks(gpu.run_any)
    assert (len(gpu.assignments), stand_in.github.issues, stand_in.github.comments) == (3, [], {})


def test_a_schedule_follows_the_settings(start, gpu, said):
    stand_in = start()
    thread, git = stand_in.thread(), stand_in.github.git
    said(thread.comment("/liger-perf check").last_answer)
    for files, mistake in [
        ({SETTINGS.replace("yml", "yaml"): NIGHTLY, SETTINGS: None}, "Rename it"),
        ({SETTINGS: "schedule: {cron: 0 3 * * *, kernels: all}"}, "line 1: To check all kernels, leave `kernels` out"),
        ({SETTINGS: "schedule: [0 3 * * *, {cron: 0 4 * * *, branch: main, baseline: v1}]"}, "the same `baseline`"),
    ]:
        commit = stand_in.push(files)
        assert stand_in.wait_for_checks() == []
        run = stand_in.github.check_runs[-1]
        assert (run.name, run.head_sha, run.conclusion) == ("liger-perf settings", commit, "failure")
        assert mistake in run.summary
    git.tag("v1.0", git.head())
    culprit = stand_in.push(gain(forward=1.2))
    git.set_branch("stable", culprit, None)
    stand_in.push({SETTINGS: "schedule:\n- cron: 0 3 * * *\n  branch: stable\n  baseline: v1.0\n  gpu: hopper"})
    (issue,) = next_night(stand_in, gpu)
    assert issue.title == f"[Perf] gain regressed at {culprit[:12]} (stable, hopper)"
    said(stand_in.github.check_runs[-1].summary)

    stand_in.push({SETTINGS: ""})
    next_night(stand_in, gpu)
    assert len(gpu.assignments) == 1
    git.push({SETTINGS: NIGHTLY})
    stand_in.github.announce("installation", {"action": "created", "installation": {"id": 1}})
    thread.wait_until(lambda: len(stand_in.wait_for_checks()) == 2)
    next_night(stand_in, gpu)
    assert gpu.assignments[1].commit == git.head()


def test_a_maintainer_accepts_the_new_level_even_while_a_check_runs(nightly, gpu, said):
    stand_in = nightly()
    stand_in.push(gain(backward=1.2))
    (issue,) = next_night(stand_in, gpu)
    thread = stand_in.thread(issue.number)
    told = thread.comment("/liger-perf status", by=READER).last_answer
    page = f"{stand_in.bot.settings.public_url}/jobs/{stand_in.wait_for_checks()[0].job.key}"
    assert f"| `main` | [done]({page}), at `{stand_in.github.git.head()[:12]}` | 2025-01-04 03:00 UTC | 1 |" in told
    elsewhere = stand_in.thread()
    said(elsewhere.comment("/liger-perf status", by=READER).last_answer)
    assert elsewhere.comment("/liger-perf status").last_answer == told
    said(thread.comment("/liger-perf approve").last_answer)
    said(thread.comment("/liger-perf accept", by=READER).last_answer)
    later = stand_in.push(gain(backward=1.2, forward=1.3))
    said(thread.comment("/liger-perf check").last_answer)
    with gpu.running():
        assert thread.comment("/liger-perf accept").last_answer.startswith("**Accepted** by `maintainer`:")
    stand_in.wait_for_checks()
    _, second = stand_in.github.issues
    assert (issue.state, issue.state_reason, second.state) == ("closed", "not_planned", "open")
    assert later[:12] in second.title
    said(thread.comment("/liger-perf accept").last_answer)

    stand_in.push(gain(backward=1.2))
    assert [each.state for each in next_night(stand_in, gpu)] == ["closed", "closed"]


def test_an_issue_closed_by_hand_reopens_unless_it_was_not_planned(nightly, gpu, said):
    stand_in = nightly()
    stand_in.push(gain(backward=1.2))
    (issue,) = next_night(stand_in, gpu)
    for step, (reason, state) in enumerate([("completed", "open"), ("not_planned", "closed")]):
        issue.close(reason)
        stand_in.push(gain(backward=1.2, step=step))
        assert (next_night(stand_in, gpu), issue.state, said_in(stand_in, issue)) == ([issue], state, ["**Reopened:**"])
    stand_in.push(gain("w, x, eps", backward=1.2))
    next_night(stand_in, gpu)
    said(stand_in.thread(issue.number).last_answer)


def test_a_slower_toolchain_is_told_once_and_blames_no_commit(nightly, gpu, postgres, said):
    stand_in = nightly(database_url=postgres.new_database())
    gpu.branch.machine, gpu.branch.toolchain_factor = gpu.branch.machine.model_copy(update={"torch": "2.12"}), 1.3
    stand_in.github.fail("POST", "/issues$", 410)
    assert next_night(stand_in, gpu) == []
    (issue,) = next_night(stand_in, gpu)
    assert issue.title == "[Perf] A change of toolchain slowed gain"
    said(issue.text)
    assert next_night(stand_in, gpu) == [issue]


def test_checks_that_fail_share_one_issue_until_one_finishes(nightly, gpu, said):
    stand_in = nightly()
    stand_in.push({SETTINGS: NIGHTLY + "\nauto_bnech: [admin]"})
    (issue,) = next_night(stand_in, gpu)
    assert issue.title == "[Perf] The scheduled check is failing"
    said(issue.text)
    stand_in.github.issues.remove(deleted := issue)
    (issue,) = next_night(stand_in, gpu)
    assert (issue.title, issue.number > deleted.number) == (deleted.title, True)
    issue.close("completed")
    assert (next_night(stand_in, gpu), issue.state) == ([issue], "open")
    stand_in.push({SETTINGS: NIGHTLY, **gain(crashes=True)})
    _, unmeasured = next_night(stand_in, gpu)
    assert (issue.state, unmeasured.state) == ("closed", "open")
    assert "SIGSEGV" in unmeasured.text

    stand_in.push(gain())
    stand_in.calendar.advance(days=1)
    with gpu.running() as workspace:
        result = workspace.load("check", Check)
        watch = result.watch.model_copy(update={"checked": {"gain": "f" * 40}})
        workspace.save("check", result.model_copy(update={"watch": watch}))
    stand_in.wait_for_checks()
    assert (issue.state, "other commits than it was given" in issue.text) == ("open", True)
    assert [each.state for each in next_night(stand_in, gpu)] == ["closed", "closed"]
    assert said_in(stand_in, issue) == ["**Reopened:**", "**Resolved:**"] * 2


def test_a_check_that_is_cut_short_keeps_the_kernels_that_it_got_through(nightly, gpu, monkeypatch, said):
    stand_in = nightly()
    loss = {FILE.replace("gain", "loss"): gain()[FILE], script_file("loss"): ""}
    culprit = stand_in.push(gain(backward=1.2) | loss)

    def give_up():
        raise Refusal("The GPU is gone.")

    with monkeypatch.context() as patched:
        patched.setattr(gpu.observer, "saved", give_up)
        regression, failure = next_night(stand_in, gpu)
    assert regression.title == f"[Perf] gain regressed at {culprit[:12]}"
    said(failure.text)
    assert [each.state for each in next_night(stand_in, gpu)] == ["open", "closed"]
    assert {each.kernel for each in gpu.branch.measurements} == {"loss"}


def test_a_check_that_stops_without_saying_why_has_still_failed(nightly, gpu, monkeypatch):
    stand_in = nightly()
    stand_in.push(gain(step=1))

    def give_up():
        raise Refusal("")

    monkeypatch.setattr(gpu.observer, "saved", give_up)
    (failure,) = next_night(stand_in, gpu)
    assert "What it had measured is kept." in failure.text


@pytest.mark.parametrize("webhook", ["arrives", "is lost"])
def test_checks_keep_their_baseline_through_renames_and_the_pages_name_the_issue(nightly, gpu, webhook):
    stand_in = nightly(keep_seconds=0.01, prune_seconds=0.05)
    if webhook == "is lost":
        stand_in.github.events.remove("repository")
    stand_in.github.rename("Kernels")
    stand_in.github.rename_default_branch("trunk")
    culprit = stand_in.push(gain(backward=1.2))
    (issue,) = next_night(stand_in, gpu)
    assert issue.title == f"[Perf] gain regressed at {culprit[:12]}"
    (check,) = stand_in.wait_for_checks()
    for path in (f"jobs/{check.job.key}", "repos/stand-in/Kernels/kernels/gain"):
        page = requests.get(f"{stand_in.bot.settings.public_url}/{path}").text.partition('id="regressions"')[2]
        assert f"/commit/{culprit}" in page and f"/Kernels/issues/{issue.number}" in page
