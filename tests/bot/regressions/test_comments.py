"""`bench`, `bisect` and `compare` from comments, and `bench` by itself."""

import threading

import pytest
import requests

from fixtures.made_up import FILE, gate_file
from liger_perf_bot.github import commits
from liger_perf_bot.jobs.commits import source_cache
from liger_perf_bot.stand_in import MAINTAINER, READER, State, harness
from liger_perf_bot.stand_in.world import shapes
from liger_perf_workflows import wire
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.regressions.records import Bench
from tests.bot.made_up_gpu import SETTINGS, gain
from tests.runners.repositories import GAIN

AUTOMATIC = "auto_bench: [maintain]"


def judged(pull, gpu):
    gpu.run()
    assert pull.wait_for_end().state is State.DONE
    return pull.check_runs[-1]


def test_a_slower_head_gets_one_verdict_and_one_check_run_until_a_push_makes_them_stale(start, gpu, said):
    stand_in = start()
    merge_base, pull = stand_in.github.git.head(), stand_in.pull_request(gain(backward=1.2))
    stand_in.push(gain(backward=3))
    stand_in.github.fail("POST", "/check-runs$", after_effect=True)
    run, head = judged(pull.comment("/liger-perf bench"), gpu), pull.head
    _, status, verdict = pull.comments
    assert status.text.startswith(f"**`bench`: done.** `{head[:7]}` against `{merge_base[:7]}`, its merge base with")
    said(verdict.text)
    assert "/blob/liger-perf/plots/" in verdict.text
    assert stand_in.github.check_runs == [run]
    assert (run.name, run.conclusion, run.summary.strip()) == ("liger-perf bench", "failure", verdict.text.strip())
    assert run.title.startswith("Slower: gain backward +20% at")
    assert (gpu.assignments[0].trusted, gpu.branch.untrusted) == (True, [head])

    pushed = pull.push(gain(backward=0.9))
    assert verdict.text.startswith(f"**Stale:** this verdict is on `{head[:12]}`, and a push has replaced that with")
    assert f"**Stale:** a push has replaced that head with `{pushed[:7]}`." in status.text
    assert (run.title[:13], run.conclusion, pull.check_runs) == ("Stale. Slower", "failure", [])
    assert "done</span> Slower: gain backward +20%" in requests.get(stand_in.bot.settings.public_url, timeout=30).text
    assert "Stale:</strong> a push has replaced that head" in requests.get(run.details_url, timeout=30).text

    pull.comment("/liger-perf retry")
    with gpu.running():
        pull.push(gain(backward=0.8))
        assert "**Stale:**" in pull.job.status.text
    assert (pull.wait_for_end().state, stand_in.github.check_runs[1].title) == (State.DONE, "Stale. Fine: gain")

    # Even if no webhook tells of the push.
    stand_in.github.events.remove("pull_request")
    pull.push(gain(wrong=True))
    pull.comment("/liger-perf bench")
    with gpu.running():
        pull.push(gain())
    assert "**Stale:**" in pull.wait_for_end().status.text
    assert pull.last_answer.startswith("**Stale:**")
    said(pull.last_answer)
    assert stand_in.github.check_runs[2].title == "Stale. Wrong: gain"


def test_a_less_exact_head_fails_its_check_run(start, gpu):
    pull = start().pull_request(gain(less_exact=True))
    check_run = judged(pull.comment("/liger-perf bench"), gpu)
    assert (check_run.conclusion, check_run.title) == ("failure", "Less exact: gain")


def test_what_needs_no_gpu_gets_no_job(start, said):
    stand_in = start()
    said(stand_in.thread().comment("/liger-perf bench").last_answer)
    pull = stand_in.pull_request({"README.md": "Hello"}).comment("/liger-perf bench")
    said(pull.last_answer)
    assert not [call for call in stand_in.github.calls if "tarball" in call.path]
    pull.push({FILE: gain()[FILE] + "# A remark.\n"})
    assert pull.last_answer.startswith("**Stale:**")
    said(pull.comment("/liger-perf bench").last_answer)
    said(pull.comment("/liger-perf bench gian").last_answer)
    pull.push({"src/liger_kernel/table.json": "{}"})
    said(pull.comment("/liger-perf bench").last_answer)
    assert [run.conclusion for run in pull.check_runs] == ["action_required"]
    assert pull.job_if_any() is None


def test_the_base_may_list_paths_that_need_no_judging_and_the_head_may_not(start):
    stand_in, files = start("bench_ignore: ['*.md']"), {"src/liger_kernel/README.md": "Hello"}
    assert stand_in.pull_request(files).comment("/liger-perf bench").check_runs[0].conclusion == "success"
    pull = stand_in.pull_request({"src/a.json": "{}", SETTINGS: "bench_ignore: ['*']"}).comment("/liger-perf bench")
    assert pull.check_runs[0].title == "Not covered: src/a.json"


def test_a_fix_passes_and_shows_its_price(start, gpu, said):
    pull = start().pull_request(gain(fixes=True, backward=1.5))
    run = judged(pull.comment("/liger-perf bench"), gpu)
    assert (run.conclusion, run.title[:41]) == ("success", "Fixes a fault: gain; gain backward +50% a")
    said(pull.last_answer)


def test_an_approver_accepts_changed_results_for_one_commit(start, gpu, said):
    pull = start().pull_request(gain(changes=True))
    said(pull.comment("/liger-perf accept").last_answer)
    run = judged(pull.comment("/liger-perf bench"), gpu)
    assert (run.conclusion, run.title) == ("action_required", "Results changed: gain")
    said(pull.comment("/liger-perf accept", by=READER).last_answer)
    pull.comment("/liger-perf accept")
    assert (run.conclusion, run.title) == ("success", "Changed results accepted: gain")

    pull.push(gain(changes=True, step=2))
    said(pull.comment("/liger-perf accept").last_answer)
    assert judged(pull.comment("/liger-perf bench"), gpu).conclusion == "action_required"


@pytest.mark.parametrize("more", [{"backward": 1.5}, {"wrong": True}, {"less_exact": True}])
def test_nothing_graver_can_be_accepted_along_with_changed_results(start, gpu, more, said):
    pull = start().pull_request(gain(changes=True, **more))
    run = judged(pull.comment("/liger-perf bench"), gpu)
    said(pull.comment("/liger-perf accept").last_answer)
    assert run.conclusion == "failure"


def test_other_threads_are_answered_while_a_bench_reads_its_archives(start, monkeypatch):
    stand_in, answered = start(), threading.Event()
    monkeypatch.setattr(source_cache, "under_src", lambda archive: {} if answered.wait(60) else None)
    pull, other = stand_in.pull_request(gain(forward=2)), stand_in.thread()
    stand_in.github.add_comment(pull.number, MAINTAINER, "/liger-perf bench")
    stand_in.github.add_comment(other.number, MAINTAINER, "/liger-perf status")
    other.wait_until(lambda: other.comments[1:])
    assert ("has no job" in other.last_answer, pull.comments[1:]) == (True, [])
    answered.set()


def test_a_forks_head_runs_once_it_is_confirmed_and_a_new_kernel_is_held_to_its_tests(start, gpu):
    stand_in = start()
    pull = stand_in.pull_request({"src/liger_kernel/ops/loss.py": gain()[FILE]}, in_fork=True)
    question = pull.comment("/liger-perf bench").wait_for_checkpoint()
    assert f"Read [`{pull.head}`]" in question.text
    assert (pull.check_runs[0].title, gpu.launches.empty()) == ("Waiting for an approval", True)
    question.react("+1")
    run = judged(pull, gpu)
    assert (run.conclusion, run.title) == ("action_required", "Could not judge: loss")

    head = pull.push({gate_file("loss"): ""})
    run = judged(pull.comment(f"/liger-perf bench loss sha={head}"), gpu)
    assert (run.name, run.conclusion) == ("liger-perf bench loss", "success")
    rerun_all = shapes.event(stand_in.github, MAINTAINER, action="rerequested", check_suite={"head_sha": head})
    stand_in.github.announce("check_suite", rerun_all)
    pull.settle()
    assert [each.title for each in pull.check_runs] == [run.title, "Waiting for an approval"]


def test_a_runner_gets_only_its_jobs_commits_and_may_report_on_no_other(start, gpu, said):
    stand_in = start()
    pull, other = stand_in.pull_request(gain(forward=2)).comment("/liger-perf bench"), stand_in.push({"a": "b"})
    with gpu.running() as workspace:
        with pytest.raises(Refusal, match="isn't one of this job's"):
            gpu.bot.call("GET", f"{wire.SOURCE}?commit={other}")
        workspace.save("bench", Bench(base=gpu.assignments[0].commit, head=other))
    assert pull.wait_for_end().state is State.FAILED
    (run,) = pull.check_runs
    assert (run.conclusion, run.title) == ("cancelled", "Not judged: the run failed")
    said(run.summary)

    stand_in.github.rerun(run, by=READER)
    pull.settle()
    said(pull.last_answer)
    stand_in.github.rerun(run)
    assert judged(pull, gpu).conclusion == "failure"


def test_a_trusted_authors_pushes_are_judged_unasked_in_one_comment(start, gpu, said):
    stand_in = start(AUTOMATIC)
    pull = stand_in.pull_request({"README.md": "Hello"}, in_fork=True, by=MAINTAINER)
    assert (pull.check_runs[0].conclusion, pull.comments) == ("success", [])
    pull.push(gain(forward=1.5))
    judged(pull, gpu)
    pull.push(gain(forward=1.3))
    (verdict,) = pull.comments
    said(verdict.text)
    judged(pull, gpu)
    assert pull.comments == [verdict]
    said(verdict.text)
    pull.push(gain(forward=0.5))
    assert judged(pull, gpu).conclusion == "success"
    assert [comment.text.split()[0] for comment in pull.comments] == ["**Stale:**", "**Fine.**"]


def test_only_trusted_commits_run_unasked_and_those_even_after_downtime(start, gpu):
    stand_in = start(AUTOMATIC, catch_up_seconds=0.5)
    strangers = stand_in.pull_request(gain(forward=2), in_fork=True)
    strangers.push(gain(forward=3), by=MAINTAINER)
    draft = stand_in.pull_request(gain(forward=2), in_fork=True, by=MAINTAINER, draft=True)
    github, held = stand_in.github, []
    github.contributions[draft.number].draft, github.courier = False, held.append
    draft.push(gain(forward=3))
    draft.push(gain(forward=4), by=READER)
    for webhook in held:
        github.deliver(webhook)
    draft.settle()
    assert (github.check_runs, strangers.job_if_any(), draft.job_if_any()) == ([], None, None)

    github.courier = github.deliver
    with stand_in.bot_down():
        number = github.contribute(gain(memory=1.5), MAINTAINER, in_fork=False).number
    assert judged(stand_in.thread(number), gpu).title.startswith("More memory: gain peak memory +50%")


def test_a_superseded_run_gives_up_its_gpu_or_its_place_in_the_queue(start, gpu, said):
    stand_in = start(AUTOMATIC)
    running = stand_in.pull_request(gain(forward=2))
    gpu.launches.get(timeout=30)
    queued = stand_in.pull_request(gain(forward=3), by=READER).comment("/liger-perf bench")
    queued.push(gain(forward=4))
    assert queued.job.state is State.CANCELLED
    said(queued.last_answer)
    head = running.push(gain(forward=5))
    judged(running, gpu)
    assert [each.request["span"]["commits"][-1] for each in gpu.assignments] == [head]
    assert [run.conclusion for run in stand_in.github.check_runs] == ["cancelled", "cancelled", "failure"]

    running.push(gain(forward=6))
    assert running.comment("/liger-perf bench gain").job.status.text.startswith("**`bench gain`:")
    running.push(gain(forward=7))
    running.close()
    assert [run.conclusion for run in stand_in.github.check_runs[3:]] == ["cancelled"] * 3

    queued.comment("/liger-perf bench").wait_until(lambda: queued.job.state is State.RUNNING)
    head = queued.push(gain(forward=5))
    assert f"** `{head[:7]}` against" in queued.comment("/liger-perf bench").job.status.text

    busy = stand_in.pull_request({"README.md": "Hello"}).comment("/liger-perf compare gain")
    busy.push(gain(forward=2))
    said(busy.check_runs[0].summary)


def test_bisect_names_the_merge_that_brought_the_slowdown(start, gpu, monkeypatch):
    stand_in = start()
    git, thread = stand_in.github.git, stand_in.thread()
    git.tag("v1.0", git.head())
    # The range then takes several pages.
    monkeypatch.setattr(commits, "PAGE", 3)
    unmerged = stand_in.pull_request(gain(backward=1.3)).head
    before = stand_in.push(gain(step=1))
    for words, problem in {
        "good=v0.9 bad=main": "no branch, tag or commit `v0.9`",
        "good=../../pulls bad=main": "no branch, tag or commit",
        "good=main bad=v1.0": "must be an ancestor of the bad one",
        f"good=v1.0 bad={unmerged}": "bisects only merged commits",
    }.items():
        assert problem in thread.comment(f"/liger-perf bisect gain {words}").last_answer
    merge = git.commit(git.describe(unmerged)[0], [before, unmerged], "Merge")
    git.set_branch("main", merge, before)
    last = stand_in.push(gain(backward=1.3, step=2))
    thread.comment("/liger-perf bisect gain good=v1.0 bad=main")
    gpu.run()
    thread.wait_for_end()
    assert gpu.assignments[0].request["span"]["commits"] == [git.resolve("v1.0"), before, merge, last]
    assert thread.last_answer.startswith(f"**It came with [`{merge[:12]}`]({stand_in.github.page('/commit/' + merge)})")


def test_a_head_that_is_too_large_for_the_bot_to_read_is_fetched_and_read_by_a_real_runner(toy, cache):
    with harness(toy, environment={"LIGER_PERF_CACHE": cache}) as stand_in:
        pull = stand_in.pull_request({GAIN: None, "src/liger_kernel/table.py": "#" * 2**20})
        assert pull.comment("/liger-perf bench").wait_for_end().state is State.DONE
        assert "| `gain` | fine | removed: nothing to compare |" in pull.last_answer


@pytest.mark.parametrize(("backward", "conclusion"), [(1, "neutral"), (1.2, "failure")])
def test_a_merge_queue_gets_the_heads_verdict_and_never_a_green_one(start, gpu, backward, conclusion):
    pull = (stand_in := start()).pull_request(gain(backward=backward, step=1))
    judged(pull.comment("/liger-perf bench"), gpu)
    group = stand_in.github.enqueue(stand_in.github.pull(pull.number))
    pull.settle()
    (run,) = (each for each in stand_in.github.check_runs if each.head_sha == group)
    assert (run.name, run.conclusion, "was not run" in run.summary) == ("liger-perf bench", conclusion, True)


@pytest.mark.parametrize("is_told", [True, False])
def test_a_pass_is_withdrawn_when_another_base_brings_in_more(start, gpu, is_told, monkeypatch):
    github, now = (stand_in := start()).github, shapes.timestamp()
    # GitHub's times are whole seconds, so both changes of the base may have the same.
    monkeypatch.setattr(shapes, "timestamp", lambda *_: now)
    pull = stand_in.pull_request(gain(backward=2, step=1))
    github.git.set_branch("stack", pull.head, None)
    pull.push({"notes.txt": "On top"})
    github.retarget(own := github.pull(pull.number), "stack", MAINTAINER)
    assert [run.conclusion for run in pull.comment("/liger-perf bench").check_runs] == ["success"]
    github.courier = github.deliver if is_told else [].append
    github.retarget(own, "main", MAINTAINER)
    github.courier = github.deliver
    pull.settle()
    assert pull.check_runs[0].conclusion == ("action_required" if is_told else "success")
    github.enqueue(own)
    pull.settle()
    assert [run.conclusion for run in github.check_runs] == ["action_required", "failure"]
