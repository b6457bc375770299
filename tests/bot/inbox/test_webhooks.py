import json
import time
from dataclasses import replace

import pytest
import requests

from liger_perf_bot.app import LARGEST_WEBHOOK
from liger_perf_bot.inbox import events
from liger_perf_bot.jobs.events.on_comment import MOST_ANSWERS_AN_HOUR
from liger_perf_bot.stand_in import MAINTAINER, OTHER_BOT, READER, Comment, State, User
from liger_perf_bot.stand_in.world.github import Webhook
from liger_perf_bot.stand_in.world.state import APP, INSTALLATION, REPOSITORY
from tests.bot import official


def test_a_bad_signature_is_refused(stand_in, thread, caplog):
    webhook = stand_in.github.webhook("created", Comment(thread.number, MAINTAINER, "/liger-perf tune geglu auto"))
    wrong = stand_in.github.deliver(webhook, secret="another secret")
    unsigned = requests.post(stand_in.github.webhook_url, data=webhook.body, timeout=10)
    for reply in (wrong, unsigned):
        assert (reply.status_code, reply.text) == (401, "The signature doesn't match the webhook secret.")
    assert caplog.text.count("LIGER_PERF_BOT_WEBHOOK_SECRET") == 1
    thread.settle()
    assert thread.job_if_any() is None
    assert not [call for call in stand_in.github.calls if "/collaborators/" in call.path or "/issues/" in call.path]


def test_odd_deliveries_do_not_stop_the_bot(stand_in, thread, said):
    bodies = {
        b"[": 400,
        b"[]": 400,
        b"[" * 10**5: 400,
        b" " * (LARGEST_WEBHOOK + 1): 413,
        b'{"action": "created"}': 202,
    }
    for body, status in bodies.items():
        assert stand_in.github.deliver(Webhook(f"guid-{len(body)}", body)).status_code == status
    said(thread.comment("/liger-perf help").last_answer)


def test_a_duplicate_delivery_or_an_edit_runs_nothing_again(stand_in, thread):
    thread.comment("/liger-perf help")
    first = stand_in.github.webhooks[0]
    assert stand_in.github.deliver(first).text == "Already stored."
    assert stand_in.github.deliver(replace(first, guid="replayed")).text == "Already stored."
    stand_in.github.edit_comment(thread.comments[0], "/liger-perf tune geglu")
    thread.settle()
    assert len(thread.comments) == 2
    assert thread.job_if_any() is None


def test_a_readers_command_starts_nothing(stand_in, thread, said):
    thread.comment("/liger-perf optimize geglu auto", by=READER)
    said(thread.last_answer)
    assert [content for _, content in thread.comments[0].reactions] == ["confused"]
    assert thread.job_if_any() is None
    assert not stand_in.github.pull_requests


def test_bots_and_prose_get_no_answer(thread):
    thread.comment("/liger-perf tune geglu", by=OTHER_BOT).comment("Try /liger-perf tune geglu later")
    assert len(thread.comments) == 2
    assert thread.job_if_any() is None


def test_a_faulty_comment_is_explained_and_none_of_it_runs(thread, said):
    thread.comment("/liger-perf tune geglu\n/liger-perf tune geglu gaol=speed\n/liger-perf tune")
    said(thread.last_answer)
    assert thread.job_if_any() is None
    said(thread.comment("/liger-perf status").last_answer)


@pytest.mark.parametrize("after_effect", [True, False])
def test_a_5xx_on_any_write_makes_no_duplicate(start, after_effect, database_url):
    stand_in = start(database_url=database_url)
    github, thread = stand_in.github, stand_in.thread()
    github.fail("POST", r"/issues/\d+/comments$", times=3, after_effect=after_effect)
    github.fail("POST", "/git/refs$", times=2, after_effect=after_effect)
    for method, path in (
        ("POST", "/pulls$"),
        ("POST", "/reactions$"),
        ("PATCH", "/git/refs/"),
        ("PATCH", "/comments/"),
    ):
        github.fail(method, path, after_effect=after_effect)
    assert thread.comment("/liger-perf tune geglu auto").wait_for_end().state is State.DONE
    assert not any(fault.times for fault in github.faults)
    assert [comment.text.split()[0] for comment in thread.comments] == ["/liger-perf", "**`tune", "Table", "Report"]
    assert (len(github.pull_requests), github.deleted_comments) == (1, [])
    assert len(github.git.branches()) == 3


def test_a_rate_limit_is_waited_out(stand_in, thread, said):
    stand_in.github.fail("POST", "/comments$", 403, headers={"Retry-After": "1"})
    started = time.monotonic()
    said(thread.comment("/liger-perf help").last_answer)
    assert time.monotonic() - started >= 1
    refused = next(call for call in stand_in.github.calls if call.status == 403)
    assert not [call for call in stand_in.github.calls if refused.at + 0.5 < call.at < refused.at + 1]


def test_a_command_outlasts_an_outage(stand_in, thread):
    stand_in.github.fail("GET", "/permission$", 503, times=4)
    assert thread.comment("/liger-perf measure geglu").wait_for_end().state is State.DONE


def test_a_deleted_status_comment_is_posted_again(stand_in, thread):
    thread.comment("/liger-perf tune geglu").wait_for_checkpoint()
    del stand_in.github.comments[thread.job.status.id]
    assert thread.comment("/liger-perf cancel").job.status.text.startswith("**`tune geglu`: cancelled.**")


def test_the_stand_in_checks_credentials(stand_in):
    github, forged = stand_in.github, {"Authorization": "Bearer forged"}
    assert requests.get(github.api("/pulls"), headers=forged, timeout=10).status_code == 401
    assert (
        requests.post(f"{github.url}/api/v3/app/installations/1/access_tokens", headers=forged, timeout=10).status_code
        == 401
    )


def test_a_revoked_token_is_replaced(stand_in, thread, said):
    thread.comment("/liger-perf help")
    stand_in.github.tokens.clear()
    said(thread.comment("/liger-perf status").last_answer)


def test_only_listed_repositories_may_use_the_gpus(start):
    thread = start(repositories="stand-in/Other, someone/*").thread().comment("/liger-perf measure geglu")
    assert f"`{REPOSITORY}` may not use this bot's GPUs." in thread.last_answer
    assert thread.job_if_any() is None


def test_the_bot_never_answers_itself(stand_in, thread):
    stand_in.github.add_comment(thread.number, APP, "/liger-perf help")
    thread.comment("/liger-perf help").settle()
    assert len(thread.comments) == 3


def test_a_near_miss_gets_a_suggestion(thread, said):
    said(thread.comment("/liger-pref tune geglu").last_answer)


def test_an_onlooker_gets_only_so_many_answers(stand_in, thread):
    for author in (READER, MAINTAINER):
        for _ in range(MOST_ANSWERS_AN_HOUR + 2):
            stand_in.github.add_comment(thread.number, author, "/liger-perf status")
    thread.settle()
    assert thread.transcript().count("This thread has no job") == 2 * MOST_ANSWERS_AN_HOUR + 2
    assert thread.transcript().count("`reader` has had 10 answers within an hour") == 1


def test_commands_that_arrive_late_leave_a_newer_job_alone(stand_in, thread):
    github, held = stand_in.github, []
    github.courier = held.append
    thread.comment("/liger-perf cancel").comment("/liger-perf retry").comment("/liger-perf measure geglu")
    github.courier = github.deliver
    thread.comment("/liger-perf tune geglu").wait_for_checkpoint()
    for webhook in held:
        github.deliver(webhook)
    thread.settle()
    assert thread.transcript().count("that command arrived late") == 3
    assert thread.job.state is State.AWAITING_APPROVAL


def test_each_official_sample_is_handled(stand_in):
    github = stand_in.github
    # An App gets the last four whether it subscribes to them or not.
    stored = set()
    for event in (*github.events, "check_run", "ping", "installation", "installation_repositories"):
        for number, sample in enumerate(official.samples(event)):
            reply = github.deliver(Webhook(f"{event}-{number}", json.dumps(sample).encode(), event))
            assert reply.status_code == 202
            stored |= {(event, sample.get("action"))} if reply.text == "Stored." else set()
    assert {event for event, _ in stored} == {
        "issues",
        "merge_group",
        "repository",
        "pull_request",
        "check_run",
        "installation",
        "installation_repositories",
    }
    for name in ("pull_request_review", "pull_request_review_comment"):
        assert all(events.read(name, each | {"installation": {"id": 1}}) for each in official.samples(name))
    assert {("pull_request", "synchronize"), ("check_run", "rerequested")} <= stored

    samples = official.samples("issue_comment")
    for sample in samples:
        thread = stand_in.thread()
        author = User(sample["comment"]["user"]["login"], "read")
        comment = Comment(thread.number, author, "/liger-perf status")
        github.comments[comment.id] = comment
        sample["comment"] |= {"id": comment.id, "body": comment.body}
        sample["issue"]["number"], sample["repository"]["full_name"] = thread.number, REPOSITORY
        github.deliver(
            Webhook(f"command-{thread.number}", json.dumps(sample | {"installation": {"id": INSTALLATION}}).encode())
        )
        thread.settle()
        assert ("This thread has no job" in thread.transcript()) == (sample["action"] == "created")
    assert {sample["action"] for sample in samples} == {"created", "edited", "deleted"}
