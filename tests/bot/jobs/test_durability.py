import os
import threading
import time
from contextlib import suppress

import requests
from sqlalchemy import select

from liger_perf_bot.stand_in import MAINTAINER, State
from liger_perf_bot.stand_in.world.state import APP
from liger_perf_bot.store.tables import Upload, Write


def test_comments_written_while_the_bot_was_down_are_fetched_once(start):
    stand_in = start(catch_up_seconds=0.2)
    github, thread, chatter = stand_in.github, stand_in.thread(), stand_in.thread()
    with stand_in.bot_down():
        github.add_comment(thread.number, MAINTAINER, "/liger-perf help")
        missed = github.webhooks[-1]
        # More than a page of deliveries.
        for _ in range(101):
            github.edit_comment(thread.comments[0], "Edited")
        github.add_comment(chatter.number, MAINTAINER, "Nothing for the bot")
    thread.wait_until(lambda: len(thread.comments) == 2)
    assert github.deliver(missed).text == "Already stored."
    rounds = len(github.calls)
    thread.wait_until(lambda: sum(call.path.endswith("/deliveries") for call in github.calls[rounds:]) >= 6)
    assert (len(thread.comments), len(chatter.comments)) == (2, 1)
    assert sum("/deliveries/" in call.path for call in github.calls) == 2


def test_a_shutdown_stops_local_runners_and_costs_their_jobs_no_attempt(start, hold, said):
    stand_in = start({"hold": str(hold)}, most_attempts=1)
    thread = stand_in.thread().comment("/liger-perf measure geglu")
    thread.wait_until(lambda: "Working on" in thread.job.status.text)
    with stand_in.bot_down():
        assert hold.with_suffix(".cleaned").exists()
        hold.unlink()
    assert thread.wait_for_end().state is State.DONE
    said(thread.last_answer)


def test_a_comment_whose_sender_was_paused_past_its_lease_is_left_once(start, database_url):
    stand_in = start(database_url=database_url, worker_lease_seconds=1.5)
    github, thread = stand_in.github, stand_in.thread()
    paused, resumed = threading.Event(), threading.Event()

    def hold_the_first_post(method, path):
        if method == "POST" and path.endswith("/comments") and not paused.is_set():
            paused.set()
            resumed.wait(12)

    github.intercept = hold_the_first_post
    github.add_comment(thread.number, MAINTAINER, "/liger-perf help")
    thread.wait_until(paused.is_set)
    with stand_in.replica():
        thread.wait_until(lambda: len(thread.comments) == 2)
        answer = thread.comments[1]
        resumed.set()
        thread.wait_until(lambda: github.deleted_comments)
    assert [comment for comment in thread.comments if comment.author == APP] == [answer]


def test_replicas_share_one_gpu_and_one_job_to_a_thread(start, postgres, hold):
    stand_in = start({"hold": str(hold)}, database_url=postgres.new_database())
    github, threads = stand_in.github, [stand_in.thread() for _ in range(2)]
    with stand_in.replica(), stand_in.replica():
        for thread in threads * 2:
            github.add_comment(thread.number, MAINTAINER, "/liger-perf measure geglu")
        threads[0].wait_until(lambda: all("hasn't ended" in thread.transcript() for thread in threads))
        threads[0].wait_until(lambda: any("Working on" in thread.job.status.text for thread in threads))
        assert {thread.job.state for thread in threads} == {State.RUNNING, State.QUEUED}
        hold.unlink()
        assert [thread.wait_for_end().state for thread in threads] == [State.DONE] * 2
    assert [thread.transcript().count("Measured geglu") for thread in threads] == [1, 1]


def test_the_bot_outlasts_its_database(start, postgres):
    stand_in = start(database_url=postgres.new_database(), catch_up_seconds=0.2, worker_lease_seconds=2)
    thread, url = stand_in.thread(), stand_in.bot.settings.runner_url
    postgres.stop()
    try:
        stand_in.github.add_comment(thread.number, MAINTAINER, "/liger-perf help")
        assert stand_in.github.deliveries[-1].status == 503
        assert [requests.get(url + route, timeout=30).status_code for route in ("/healthz", "/readyz")] == [200, 503]
    finally:
        postgres.start()
    thread.wait_until(lambda: len(thread.comments) == 2)
    assert requests.get(f"{url}/readyz", timeout=30).text == "ok"


def test_writes_keep_to_the_hours_allowance(start):
    stand_in = start(writes_per_hour=20)
    thread = stand_in.thread()
    for _ in range(5):
        stand_in.github.add_comment(thread.number, MAINTAINER, "/liger-perf status")
    thread.wait_until(lambda: len(thread.comments) == 7)
    time.sleep(0.5)
    assert sum(call.method == "POST" and "/repos/" in call.path for call in stand_in.github.calls) == 5


def made_old(file):
    """False if it is gone. A runner that is still ending may make its log new again."""
    with suppress(FileNotFoundError):
        os.utime(file, (0, 0))
        return True
    return False


def test_old_jobs_are_pruned_and_can_still_be_retried(start, database_url, said):
    stand_in = start(database_url=database_url, keep_seconds=1, prune_seconds=0.2)
    waiting, ended = stand_in.thread(), stand_in.thread()
    waiting.comment("/liger-perf tune geglu").wait_for_checkpoint()
    ended.comment("/liger-perf measure geglu").wait_for_end()
    ended.wait_until(lambda: not list(ended.workspace.iterdir()))
    files = list(stand_in.bot.settings.data_folder.glob("[ls]*/*"))
    assert {each.parent.name for each in files} == {"logs", "sources"}, "They may still be in use."
    ended.wait_until(lambda: not [each for each in files if made_old(each)])
    with stand_in.bot.store.session() as session:
        assert len(session.scalars(select(Upload.id)).all()) == 1
        assert "Measured" not in str(session.scalars(select(Write.payload)).all())
    said(ended.comment("/liger-perf status").last_answer)
    assert ended.comment("/liger-perf retry").wait_for_end().state is State.DONE
