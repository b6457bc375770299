"""`revise`, a rejection's reason and reviews. The scripted runner writes each revision into its patch."""

import json

import pytest
from sqlalchemy import update

from fixtures.messages_server import Error, serving
from liger_perf_bot.stand_in import MAINTAINER, READER, State
from liger_perf_bot.store.tables import Job
from liger_perf_workflows.liger.paths import kernel_file

KERNEL = kernel_file("geglu")


@pytest.fixture
def with_a_key(start):
    with serving(lambda call: Error(404, "No turns.")) as url:
        yield start(anthropic_api_key="key", anthropic_base_url=url)


def approved(thread):
    thread.wait_for_checkpoint().react("+1")
    assert thread.wait_for_end().state is State.DONE, thread.transcript()
    return thread


def opened(stand_in):
    (pull, *_) = approved(stand_in.thread().comment("/liger-perf tune geglu")).pull_requests
    return pull, stand_in.thread(pull.number)


def revisions_in(stand_in, pull):
    lines = stand_in.read(KERNEL, pull.branch).decode().splitlines()[2:]
    return [json.loads(each.removeprefix("#")) for each in lines]


def left_out(stand_in, pull):
    return [change["key"] for each in revisions_in(stand_in, pull) for change in each["left_out"]]


def test_a_checkpoint_is_revised_from_its_own_commit_and_workspace(stand_in, thread):
    old = thread.comment("/liger-perf optimize geglu").wait_for_checkpoint()
    commit = thread.job.commit
    stand_in.push({"notes.txt": "Later"})
    thread.comment("/liger-perf revise Please drop the copy.")
    old.react("+1")
    assert "“no copy of the input in forward” will be left out" in thread.transcript()
    (pull,) = approved(thread).pull_requests
    assert (thread.job.commit, left_out(stand_in, pull)) == (commit, ["copy"])
    assert (thread.workspace / "profile.started").exists()


def test_a_pull_request_gets_a_new_commit_only_after_an_approval(stand_in):
    pull, thread = opened(stand_in)
    first = thread.push({"notes.txt": "A person's"}, by=MAINTAINER)
    checkpoint = thread.comment("/liger-perf revise drop 2").wait_for_checkpoint()
    assert thread.head == first
    checkpoint.react("+1")
    assert thread.wait_for_end().state is State.DONE and thread.head[:7] in thread.last_answer
    assert (left_out(stand_in, pull), pull.title) == (["warps"], "[Perf] Optimize geglu, revised")
    assert stand_in.github.git.describe(thread.head)[1] == [first] and stand_in.read("notes.txt", pull.branch)
    approved(thread.comment("/liger-perf revise without the copy"))
    assert (left_out(stand_in, pull), stand_in.github.pull_requests) == (["warps", "copy"], [pull])


def test_of_a_jobs_pull_requests_only_the_one_asked_about_is_updated(start):
    backend = "src/liger_kernel/ops/backends/_triton/geglu.py"
    stand_in = start({"parts": {"a": KERNEL, "b": backend}})
    pull, thread = opened(stand_in)
    approved(thread.comment("/liger-perf revise drop 1"))
    assert [each["part"] for each in revisions_in(stand_in, pull)] == ["a"] and pull.changed_files == [KERNEL]
    assert ["revised" in each.title for each in stand_in.github.pull_requests] == [True, False]


@pytest.mark.parametrize("when", ["before", "meanwhile"])
def test_a_persons_edit_is_never_overwritten(stand_in, when):
    pull, thread = opened(stand_in)
    if when == "meanwhile":
        checkpoint = thread.comment("/liger-perf revise drop 2").wait_for_checkpoint()
    head = thread.push({KERNEL: "# Mine\n"}, by=MAINTAINER)
    if when == "meanwhile":
        checkpoint.react("+1")
        thread.wait_for_end()
    else:
        thread.comment("/liger-perf revise drop 2")
    assert (thread.head, "would overwrite that" in thread.last_answer) == (head, True)
    assert "revised" not in pull.title


@pytest.mark.parametrize(
    ("words", "answer"),
    [
        ("use one kernel", "no Anthropic key, or no budget of tokens.\n\nIt can leave out any"),
        ("drop the comment in forward", "2. 8 warps in backward"),
        ("drop 3", "numbered from 1 to 2"),
        ("drop 1 and 2", "leaves none of its changes"),
        ("goal=memory", "changes no options"),
        ("", "Say what should change"),
    ],
)
def test_what_cannot_be_done_is_said_and_the_checkpoint_stays(thread, words, answer):
    checkpoint = thread.comment("/liger-perf tune geglu").wait_for_checkpoint()
    assert answer in thread.comment(f"/liger-perf revise {words}").last_answer
    assert thread.job.checkpoint == checkpoint


def test_revise_needs_an_approver_and_something_to_revise(stand_in, thread):
    assert "works at a checkpoint" in thread.comment("/liger-perf revise drop 1").last_answer
    _, own = opened(stand_in)
    assert "can revise a job" in own.comment("/liger-perf revise drop 1", by=READER).last_answer
    with stand_in.bot.store.engine.begin() as connection:
        connection.execute(update(Job).values(prune_at=None))
    assert "has been pruned" in own.comment("/liger-perf revise drop 1").last_answer


def test_the_reason_for_a_rejection_steers_the_retry(stand_in, thread):
    thread.comment("/liger-perf tune geglu").wait_for_checkpoint()
    assert "In a retry, “8 warps" in thread.comment("/liger-perf reject drop the warps").last_answer
    (pull,) = approved(thread.comment("/liger-perf retry")).pull_requests
    assert left_out(stand_in, pull) == ["warps"]


def test_a_rejected_revision_is_retried_on_the_same_pull_request(stand_in):
    pull, thread = opened(stand_in)
    thread.comment("/liger-perf revise drop 1").wait_for_checkpoint()
    assert "can't act on that reason" in thread.comment("/liger-perf reject not today").last_answer
    approved(thread.comment("/liger-perf retry"))
    assert (left_out(stand_in, pull), stand_in.github.pull_requests) == (["copy"], [pull])


def test_an_approvers_request_for_changes_reaches_the_model_with_its_inline_comments(with_a_key):
    pull, thread = opened(with_a_key)
    thread.review("Shorter, please.", "changes_requested", by=READER)
    thread.review("Fine by me.", "approved")
    assert thread.comments == []
    thread.review("Nearly there.", "changes_requested", inline=["Why this number?"])
    approved(thread)
    (revision,) = revisions_in(with_a_key, pull)
    assert revision["text"].startswith(f"Nearly there.\n\nOn the last of these lines of {KERNEL}:")
    assert revision["text"].endswith("+num_warps = 16\n\nWhy this number?")


def test_commands_work_in_reviews_and_inline_comments(stand_in):
    pull, thread = opened(stand_in)
    review = thread.review("See below.", "changes_requested", inline=["/liger-perf revise drop 2"])
    thread.wait_for_checkpoint()
    assert [content for _, content in review.inline[0][1].reactions] == ["eyes"]
    thread.review("/liger-perf approve v1")
    assert thread.wait_for_end().state is State.DONE
    assert (left_out(stand_in, pull), b"num_warps = 8" in stand_in.read(KERNEL, pull.branch)) == (["warps"], True)


def test_a_review_from_before_a_checkpoint_does_not_approve_it(stand_in):
    thread = stand_in.pull_request({"notes.txt": "A change"})
    stand_in.github.courier = (held := []).append
    thread.review("/liger-perf approve")
    stand_in.github.courier = stand_in.github.deliver
    thread.comment("/liger-perf tune geglu").wait_for_checkpoint()
    stand_in.github.deliver(held[0])
    thread.settle()
    assert (thread.job.state, "no checkpoint was waiting" in thread.last_answer) == (State.AWAITING_APPROVAL, True)


def test_one_review_makes_one_revision_of_all_that_it_says(with_a_key):
    pull, thread = opened(with_a_key)
    thread.review("/liger-perf revise See below.", inline=["Remove 16.", "/liger-perf revise Name it."])
    approved(thread)
    (revision,) = revisions_in(with_a_key, pull)
    assert all(each in revision["text"] for each in ("See below.", "Remove 16.", "Name it."))
    assert "Nothing was" not in thread.transcript()


def test_what_people_wrote_into_the_pull_request_is_kept_once(stand_in):
    pull, thread = opened(stand_in)
    pull.title, pull.body = "My title", f"Fixes #77\r\n{pull.body}"
    stand_in.github.fail("PATCH", f"/pulls/{pull.number}", 502, after_effect=True)
    approved(thread.comment("/liger-perf revise drop 2"))
    approved(thread.comment("/liger-perf revise drop the copy"))
    assert pull.title == "My title" and pull.body.count("Kept from") == 1
    assert pull.body.rstrip().endswith("## Kept from before the last revision\n\nFixes #77")


def test_a_revised_pull_request_does_not_stand_in_for_its_first_diff(stand_in):
    _, thread = opened(stand_in)
    approved(thread.comment("/liger-perf revise drop 2"))
    second, _ = opened(stand_in)
    assert (len(stand_in.github.pull_requests), revisions_in(stand_in, second)) == (2, [])


def test_a_retry_takes_the_pull_request_as_it_is_now(stand_in):
    pull, thread = opened(stand_in)
    approved(thread.comment("/liger-perf revise drop 1"))
    assert "The diff is as it was" in approved(thread.comment("/liger-perf retry")).last_answer
    thread.comment("/liger-perf retry").wait_for_checkpoint()
    assert thread.comment("/liger-perf approve v1").wait_for_end().state is State.DONE
    assert b"num_warps = 8" in stand_in.read(KERNEL, pull.branch)
    thread.close()
    assert "closed" in thread.comment("/liger-perf retry").last_answer and thread.job.state is State.DONE
