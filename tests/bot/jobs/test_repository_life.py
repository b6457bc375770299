"""What happens to a repository, its issues and the bot's machine while a job is under way."""

import re
import shutil
import sqlite3
from types import SimpleNamespace

import pytest
import requests

from liger_perf_bot.stand_in import State, User
from liger_perf_workflows.liger.paths import kernel_file

KERNEL = kernel_file("geglu")


def refused(stand_in, times):
    return lambda: sum(call.status == 403 for call in stand_in.github.calls) >= times


def finished(thread):
    thread.comment("/liger-perf tune geglu").wait_for_checkpoint().react("+1")
    assert thread.wait_for_end().state is State.DONE, thread.transcript()
    return thread


def test_a_waiting_job_outlives_a_suspension(start):
    thread = (stand_in := start(backoff_seconds=0.001)).thread()
    checkpoint = thread.comment("/liger-perf tune geglu").wait_for_checkpoint()
    stand_in.github.is_suspended = True
    thread.wait_until(refused(stand_in, 8))
    stand_in.github.is_suspended = False
    checkpoint.react("+1")
    assert thread.wait_for_end().state is State.DONE and thread.pull_requests


def test_a_result_waits_for_a_locked_issue(start, hold):
    thread = (stand_in := start({"hold": str(hold)}, backoff_seconds=0.001)).thread()
    thread.comment("/liger-perf tune geglu")
    stand_in.github.locked_issues.add(thread.number)
    hold.unlink()
    thread.wait_until(refused(stand_in, 8))
    stand_in.github.locked_issues.clear()
    assert "👍" in thread.wait_for_checkpoint().text


def test_closing_a_pull_request_stops_its_job(stand_in):
    thread = stand_in.pull_request({"notes.txt": "A change"})
    thread.comment("/liger-perf optimize geglu").wait_for_checkpoint()
    thread.close()
    assert (thread.job.state, "was closed" in thread.last_answer) == (State.CANCELLED, True)


def test_deleting_an_issue_stops_its_job(start, hold):
    thread = (stand_in := start({"hold": str(hold)})).thread().comment("/liger-perf tune geglu")
    stand_in.github.delete_issue(thread.number)
    assert thread.wait_for_end().state is State.CANCELLED


def test_a_branch_in_the_way_is_named_before_any_work(stand_in, thread):
    stand_in.github.git.set_branch("liger-perf", stand_in.github.git.head(), None)
    assert "Rename it" in thread.comment("/liger-perf optimize geglu").last_answer and not thread.job_if_any()


def test_the_same_diff_is_not_opened_twice_while_it_is_open(stand_in):
    (first,) = finished(stand_in.thread()).pull_requests
    second = finished(stand_in.thread())
    assert (second.pull_requests, f"[#{first.number}]" in second.last_answer) == ([], True)
    first.is_open = False
    assert finished(stand_in.thread()).pull_requests


def test_a_file_stays_executable(stand_in, thread):
    git = stand_in.github.git
    tree = git.tree(head := git.head(), [("100755", git.resolve(f"{head}:{KERNEL}"), KERNEL)])
    git.set_branch("main", git.commit(tree, [head], "Make it executable"), head)
    (pull,) = finished(thread).pull_requests
    assert [mode for mode, *_ in git.entries(f"{pull.branch}:{KERNEL.rpartition('/')[0]}")] == ["100755"]


def test_an_author_who_is_no_user_has_no_role(stand_in, thread):
    stand_in.github.courier = (held := []).append
    stand_in.github.add_comment(thread.number, User("Copilot", "none"), "/liger-perf cancel")
    del stand_in.github.roles["Copilot"]
    stand_in.github.courier = stand_in.github.deliver
    stand_in.github.deliver(held[0])
    thread.wait_until(lambda: len(thread.comments) > 1)
    assert "has the role `none`" in thread.last_answer


def test_replies_go_on_after_the_clock_is_put_back(start):
    thread = (stand_in := start(write_seconds=0.01)).thread().comment("/liger-perf status")
    with stand_in.bot_down(), sqlite3.connect(stand_in.bot.settings.data_folder / "jobs.sqlite") as connection:
        connection.execute("UPDATE timers SET until = until + 86400")
    assert "Start a line" in thread.comment("/liger-perf help").last_answer


def test_it_is_not_ready_with_a_full_disk_or_a_database_that_takes_no_writes(stand_in, monkeypatch):
    def status():
        return requests.get(stand_in.github.webhook_url.replace("/webhook", "/readyz")).status_code

    assert status() == 200
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
        assert status() == 503
    with sqlite3.connect(stand_in.bot.settings.data_folder / "jobs.sqlite", timeout=30) as connection:
        connection.execute("ALTER TABLE timers RENAME TO kept")
        connection.execute("CREATE VIEW timers AS SELECT * FROM kept")
    assert status() == 503


@pytest.mark.parametrize("webhook", ["arrives", "is lost"])
def test_a_job_goes_on_in_a_renamed_repository(stand_in, thread, webhook):
    github, checkpoint = stand_in.github, thread.comment("/liger-perf tune geglu").wait_for_checkpoint()
    if webhook == "is lost":
        github.events.remove("repository")
    github.rename("Kernels")
    checkpoint.react("+1")
    assert thread.wait_for_end().state is State.DONE, thread.transcript()
    assert "/stand-in/Kernels/pull/" in thread.last_answer
    assert "done" in thread.comment("/liger-perf status").last_answer
    old_page = github.webhook_url.replace("/webhook", "/repos/stand-in/Liger-Kernel")
    assert "Kernels of stand-in/Kernels" in requests.get(old_page).text


def test_work_that_began_between_two_renames_is_still_served(stand_in, thread):
    thread.comment("/liger-perf help")
    for name in ("Second", "Third"):
        stand_in.github.rename(name)
        thread.settle()
    assert [stand_in.bot.serves(f"stand-in/{each}") for each in ("Second", "Third", "Other")] == [True, True, False]


def test_a_late_delivery_does_not_bring_the_old_name_back(stand_in, thread):
    github = stand_in.github
    thread.comment("/liger-perf tune geglu").wait_for_checkpoint()
    github.courier = (held := []).append
    thread.comment("/liger-perf cancel")
    github.courier = github.deliver
    github.rename("Kernels")
    github.deliver(held[0])
    assert thread.wait_for_end().state is State.CANCELLED


def test_a_job_goes_on_when_the_default_branch_is_renamed(stand_in, thread):
    checkpoint = thread.comment("/liger-perf tune geglu").wait_for_checkpoint()
    stand_in.github.rename_default_branch("trunk")
    checkpoint.react("+1")
    assert thread.wait_for_end().state is State.DONE, thread.transcript()
    assert [each.base for each in thread.pull_requests] == ["trunk"]


def test_a_jobs_page_says_why_it_failed_also_after_pruning(start):
    thread = start({"refuse": "No such shape."}, keep_seconds=0.01, prune_seconds=0.05).thread()
    thread.comment("/liger-perf tune geglu").wait_for_end()
    assert "No such shape." in thread.wait_until(lambda: "been pruned" in (text := page_of(thread)) and text)


def test_a_waiting_jobs_page_says_what_an_approval_starts(thread):
    thread.comment("/liger-perf optimize geglu").wait_for_checkpoint()
    assert "👍, to start the search." in page_of(thread)
    assert "<strong>Rejected</strong> by <code>maintainer</code>" in page_of(thread.comment("/liger-perf reject"))


def page_of(thread):
    return requests.get(re.search(r"\[Details\]\((.*?)\)", thread.job.status.text)[1]).text
