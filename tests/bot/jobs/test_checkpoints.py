import re

from liger_perf_bot.outbox.pull_requests import PLOTS_BRANCH
from liger_perf_bot.stand_in import MAINTAINER, OTHER_BOT, READER, Comment, State, User


def test_a_readers_thumbs_up_is_answered_once_and_changes_nothing(stand_in, thread, said):
    table = thread.comment("/liger-perf tune geglu").wait_for_checkpoint()
    table.react("+1", by=READER)
    thread.settle()
    table.react("-1", by=READER)
    table.react("+1", by=OTHER_BOT)
    table.react("heart", by=MAINTAINER)
    thread.settle()
    assert thread.job.state is State.AWAITING_APPROVAL
    said(thread.last_answer)
    assert thread.transcript().count("Nothing was done") == 1

    thread.comment("/liger-perf approve", by=READER)
    assert thread.transcript().count("can approve a job") == 2
    assert thread.job.state is State.AWAITING_APPROVAL
    assert not stand_in.github.pull_requests


def test_a_thumbs_down_outweighs_a_thumbs_up(stand_in, thread, said):
    table = thread.comment("/liger-perf tune geglu").wait_for_checkpoint()
    stand_in.github.roles["admin"] = "admin"
    table.reactions = {(MAINTAINER, "+1"): 1, (User("admin", "admin"), "-1"): 2}
    assert thread.wait_for_end().state is State.REJECTED
    said(thread.last_answer)
    assert not stand_in.github.pull_requests


def test_reject_ends_the_job(stand_in, thread, said):
    thread.comment("/liger-perf tune geglu").wait_for_checkpoint()
    assert thread.comment("/liger-perf reject").job.state is State.REJECTED
    said(thread.last_answer)
    said(thread.comment("/liger-perf approve").last_answer)
    assert not stand_in.github.pull_requests


def test_approve_takes_the_variant_that_it_names(thread, said):
    thread.comment("/liger-perf tune geglu").wait_for_checkpoint()
    said(thread.comment("/liger-perf approve v7").last_answer)
    assert thread.job.state is State.AWAITING_APPROVAL
    thread.comment("/liger-perf approve v1").wait_for_end()
    assert thread.pull_requests[0].diff.endswith("+num_warps = 8\n")


def test_an_approval_written_before_the_table_does_not_count(stand_in, thread, said):
    early = stand_in.github.webhook("created", Comment(thread.number, MAINTAINER, "/liger-perf approve", id=1))
    thread.comment("/liger-perf tune geglu").wait_for_checkpoint()
    stand_in.github.comments[1] = Comment(thread.number, MAINTAINER, "/liger-perf approve", id=1)
    stand_in.github.deliver(early)
    thread.settle()
    said(thread.last_answer)
    assert thread.job.state is State.AWAITING_APPROVAL


def test_polls_are_conditional_and_reach_past_the_first_page(stand_in, thread):
    table = thread.comment("/liger-perf tune geglu").wait_for_checkpoint()
    thread.settle()
    polls = [call.status for call in stand_in.github.calls if call.path.endswith(f"{table.id}/reactions")]
    assert polls[0] == 200
    assert set(polls[1:]) == {304}
    for number in range(100):
        table.react("rocket", by=User(f"fan{number}", "read"))
    thread.settle()
    table.react("-1")
    assert thread.wait_for_end().state is State.REJECTED


def test_auto_goes_through_both_checkpoints(thread):
    assert thread.comment("/liger-perf optimize geglu, run without asking me").wait_for_end().state is State.DONE
    assert "Going on with `v2`, as `maintainer` asked for `auto`." in thread.transcript()
    assert "👍" not in thread.transcript()
    assert len(thread.pull_requests) == 1


def test_auto_waits_if_its_author_may_not_approve(start):
    thread = start(approver_roles=["maintain"]).thread()
    table = thread.comment("/liger-perf tune geglu auto", by=User("writer", "write")).wait_for_checkpoint()
    assert not thread.pull_requests
    # GitHub's `permission` field would show this maintainer as a writer too.
    table.react("+1", by=MAINTAINER)
    assert thread.wait_for_end().state is State.DONE


def test_auto_waits_for_a_models_code(start, said):
    thread = start({"by_model": True}).thread()
    said(thread.comment("/liger-perf tune geglu auto").wait_for_checkpoint().text)
    assert not thread.pull_requests


def test_a_checkpoint_expires(start):
    thread = start(checkpoint_seconds=0.2).thread().comment("/liger-perf tune geglu")
    thread.wait_until(lambda: "**Expired:** nobody decided within 0.2 s." in thread.last_answer)
    assert thread.job.state is State.EXPIRED
    assert not thread.pull_requests


def test_an_oversized_checkpoint_is_shortened_and_linked_and_keeps_its_next_step(start):
    stand_in = start({"lines": 10_000})
    profile = stand_in.thread().comment("/liger-perf optimize geglu").wait_for_checkpoint()
    assert len(profile.body) < 65_536
    assert "a line of detail\n```\n\n*Shortened to fit" in profile.text
    assert profile.text.splitlines()[-1].startswith("**Next:** react")
    path = re.search(rf"\[Read the whole text\]\(http\S+/blob/{PLOTS_BRANCH}/(\S+\.md)\)", profile.text)[1]
    assert stand_in.read(path, PLOTS_BRANCH).count(b"a line of detail") == 10_000


def test_a_role_is_read_when_the_reaction_is_seen(stand_in, thread, said):
    table = thread.comment("/liger-perf tune geglu").wait_for_checkpoint()
    stand_in.github.roles |= {MAINTAINER.login: "triage", READER.login: "write"}
    table.react("+1", by=MAINTAINER)
    thread.settle()
    said(thread.last_answer)
    table.react("-1", by=READER)
    assert thread.wait_for_end().state is State.REJECTED


def test_a_reaction_on_a_superseded_table_does_not_count(thread):
    profile = thread.comment("/liger-perf optimize geglu").wait_for_checkpoint()
    first_table = thread.comment("/liger-perf approve").wait_for_checkpoint()
    profile.react("+1")
    thread.settle()
    assert (thread.job.stage, thread.job.state) == ("search", State.AWAITING_APPROVAL)
    thread.comment("/liger-perf retry").wait_for_checkpoint()
    first_table.react("+1")
    thread.settle()
    assert (thread.job.stage, thread.job.state) == ("profile", State.AWAITING_APPROVAL)
    assert "Reactions on the comments above no longer count." in thread.transcript()


def test_a_deleted_checkpoint_ends_its_job(stand_in, thread, said):
    del stand_in.github.comments[thread.comment("/liger-perf tune geglu").wait_for_checkpoint().id]
    assert thread.wait_for_end().state is State.FAILED
    said(thread.last_answer)


def test_a_failed_role_look_up_loses_no_reaction(stand_in, thread):
    table = thread.comment("/liger-perf tune geglu").wait_for_checkpoint()
    stand_in.github.fail("GET", "/permission$", 503, times=4)
    table.react("-1")
    assert thread.wait_for_end().state is State.REJECTED


def test_a_setting_lets_auto_approve_a_models_code_which_stays_untrusted(start, findings):
    thread = start({"by_model": True}, auto_approves_model_code=True).thread()
    thread.comment("/liger-perf tune geglu auto").wait_for_end()
    assert [findings(thread, stage)["trusted"] for stage in ("search", "finalize")] == [True, False]
    assert len(thread.pull_requests) == 1
