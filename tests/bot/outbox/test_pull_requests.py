import re
import subprocess

import pytest

from fixtures.scripted import PNG, kernel_source
from liger_perf_bot.outbox.pull_requests import PLOTS_BRANCH
from liger_perf_bot.stand_in import READER, State, User
from liger_perf_workflows.liger.paths import kernel_file

KERNEL = kernel_file("geglu")


def test_two_approvals_lead_from_a_comment_to_a_pull_request(stand_in, thread, said):
    profile = thread.comment("/liger-perf optimize geglu").wait_for_checkpoint()
    said(profile.text)
    profile.react("+1")
    table = thread.wait_for_checkpoint()
    said(table.text)
    assert not thread.pull_requests
    table.react("+1")
    job = thread.wait_for_end()

    (pull,) = thread.pull_requests
    assert (pull.title, pull.draft, pull.base, pull.changed_files) == ("[Perf] Optimize geglu", True, "main", [KERNEL])
    assert pull.diff.endswith("-num_warps = 4\n+num_warps = 16\n")
    assert thread.last_answer.startswith(f"Report\n\n**Next:** review the draft pull request [#{pull.number}](")
    command, status, *answers = thread.comments
    assert len(answers) == 3
    assert [content for _, content in command.reactions] == ["eyes"]
    assert status.text.startswith(f"**`optimize geglu`: done.** From `main` at `{job.commit[:7]}`.")
    assert "| search | done on Scripted GPU; `v2` approved by `maintainer` |" in status.text
    assert job.machines == [{"gpu": "Scripted GPU"}] * 3
    assert (thread.workspace / "profile.started").read_text() == job.commit
    for body, plot in ((table.text, b"search"), (pull.body, b"finalize")):
        path = re.search(rf"!\[time\]\(http\S+/blob/{PLOTS_BRANCH}/(\S+)\?raw=true\)", body)[1]
        assert stand_in.read(path, PLOTS_BRANCH) == PNG + plot


def test_a_kernel_changed_upstream_opens_nothing_until_a_retry(stand_in, thread, said):
    table = thread.comment("/liger-perf tune geglu").wait_for_checkpoint()
    newer = stand_in.push({KERNEL: kernel_source() + "block = 64\n"})
    table.react("+1")
    assert thread.wait_for_end().state is State.FAILED
    assert f"`{KERNEL}` has changed on `main` since the snapshot" in thread.last_answer
    said(thread.last_answer)
    assert not stand_in.github.pull_requests
    assert stand_in.github.git.branches() == [PLOTS_BRANCH, "main"]

    thread.comment("/liger-perf retry").wait_for_checkpoint().react("+1")
    assert thread.wait_for_end().commit == newer
    assert stand_in.read(KERNEL, thread.pull_requests[0].branch).endswith(b"num_warps = 16\nblock = 64\n")


def test_a_base_that_moved_elsewhere_goes_on(stand_in, thread):
    table = thread.comment("/liger-perf tune geglu").wait_for_checkpoint()
    stand_in.push({"README.md": "News\n"})
    table.react("+1")
    thread.wait_for_end()
    (pull,) = thread.pull_requests
    assert pull.changed_files == [KERNEL]
    assert stand_in.read("README.md", pull.branch) == b"News\n"


@pytest.mark.parametrize(
    ("script", "answer"),
    [
        ({"path": "setup.py"}, "The patch changes files that aren't the kernel's own: `setup.py`."),
        ({"push": "v1"}, "The final patch isn't the one that was approved."),
        ({"stale": True}, f"The patch wasn't made from `{KERNEL}` as it is at"),
        ({"bad_plot": True}, "The plot `plots/time.png` is missing from the workspace, too large, or not a PNG file."),
        ({"tests_fail": True}, "The tests fail."),
    ],
)
def test_a_result_that_cannot_be_trusted_is_not_pushed(start, script, answer):
    stand_in = start(script)
    thread = stand_in.thread().comment("/liger-perf tune geglu auto")
    assert thread.wait_for_end().state is State.FAILED
    assert answer in thread.last_answer
    advice = "to start again." if answer == "The tests fail." else "starts it again."
    assert thread.last_answer.endswith(f"`/liger-perf retry` {advice}")
    assert not stand_in.github.pull_requests
    assert set(stand_in.github.git.branches()) <= {PLOTS_BRANCH, "main"}


def test_a_pull_request_that_github_refuses_is_explained(stand_in, thread, said):
    stand_in.github.fail("POST", "/pulls$", 403, times=9)
    assert thread.comment("/liger-perf tune geglu auto").wait_for_end().state is State.FAILED
    said(thread.last_answer)
    assert not stand_in.github.pull_requests


def test_publishing_has_a_deadline(start, said):
    stand_in = start(publish_seconds=0.5)
    stand_in.github.fail("POST", "/pulls$", 503, times=1000)
    thread = stand_in.thread().comment("/liger-perf tune geglu auto")
    assert thread.wait_for_end().state is State.FAILED
    said(thread.last_answer)


def test_the_pull_request_follows_the_repositorys_template(start, said):
    template = "## What\n<!-- Say why -->\n\n## Tests\n- Hardware Type: <BLANK>\n- [x] I ran `make test`\n"
    thread = start(files={".github/PULL_REQUEST_TEMPLATE.md": template}).thread()
    thread.comment("/liger-perf tune geglu auto").wait_for_end()
    body = thread.pull_requests[0].body
    said(body)


def test_on_a_pull_request_it_works_from_the_head_and_targets_that_branch(stand_in, findings, said):
    thread = stand_in.pull_request({KERNEL: kernel_source() + "block = 64\n"})
    theirs = stand_in.github.contributions[thread.number]
    job = thread.comment("/liger-perf tune geglu auto").wait_for_end()
    (ours,) = thread.pull_requests
    assert (job.commit, ours.base) == (stand_in.github.git.head(theirs.branch), theirs.branch)
    assert ours.diff.endswith("-num_warps = 4\n+num_warps = 16\n block = 64\n")
    assert findings(thread, "search")["trusted"] is False

    theirs.is_open = False
    said(thread.comment("/liger-perf retry").last_answer)


def test_a_forks_code_runs_only_at_the_commit_that_was_confirmed_and_gets_a_patch(stand_in, findings, tmp_path):
    source = kernel_source() + "\n"
    thread = stand_in.pull_request({KERNEL: source}, in_fork=True)
    branch = stand_in.github.contributions[thread.number].branch
    read = stand_in.github.git.head(branch)
    question = thread.comment("/liger-perf tune geglu auto").wait_for_checkpoint()
    assert f"Read [`{read}`](" in question.text
    question.react("+1", by=READER)
    thread.settle()
    assert thread.job.machines == []

    stand_in.push({KERNEL: kernel_source(crash=True)}, branch)
    question.react("+1")
    job = thread.wait_for_end()
    assert (job.state, job.commit, stand_in.github.pull_requests) == (State.DONE, read, [])
    assert findings(thread, "search")["trusted"] is False
    patch = re.search(r"```diff\n(.*)```", thread.last_answer, re.DOTALL)[1]
    assert patch.encode() == stand_in.read(re.search(r"/(geglu/\w+\.patch)", thread.last_answer)[1], PLOTS_BRANCH)
    (tmp_path / "source" / KERNEL).write_text(source)
    subprocess.run(["git", "apply"], input=patch, text=True, cwd=tmp_path / "source", check=True)
    assert (tmp_path / "source" / KERNEL).read_text() == source.replace("= 4", "= 16")

    assert stand_in.github.git.head(branch) in thread.comment("/liger-perf retry").wait_for_checkpoint().text


def test_only_an_approvers_whole_hash_names_a_forks_commit(start, said):
    stand_in = start(approver_roles=["maintain"])
    thread = stand_in.pull_request({"README.md": "Hello\n"}, in_fork=True)
    head = stand_in.github.git.head(stand_in.github.contributions[thread.number].branch)
    assert (
        f"head is `{head}`, not `{'0' * 40}`" in thread.comment(f"/liger-perf measure geglu sha={'0' * 40}").last_answer
    )
    assert thread.job_if_any() is None
    for sha, author in ((head[:12], User("maintainer", "maintain")), (head, User("writer", "write"))):
        thread.comment(f"/liger-perf measure geglu sha={sha}", by=author).wait_for_checkpoint().react("-1")
        assert (thread.wait_for_end().stage, thread.job.machines) == ("confirmation", [])
    assert thread.comment(f"/liger-perf measure geglu sha={head}").wait_for_end().state is State.DONE
    said(stand_in.thread().comment(f"/liger-perf measure geglu sha={head}").last_answer)


@pytest.mark.parametrize("is_stale", [False, True])
def test_a_job_opens_a_pull_request_for_each_part_and_one_that_fails_costs_no_other(stand_in, thread, is_stale):
    helpers = "src/liger_kernel/ops/utils.py"
    stand_in.push({KERNEL: kernel_source(parts={"first": KERNEL, "second": helpers})})
    table = thread.comment("/liger-perf tune geglu").wait_for_checkpoint()
    if is_stale:
        stand_in.push({KERNEL: "changed\n"})
    table.react("+1")
    assert thread.wait_for_end().state is State.DONE
    assert [each.changed_files for each in thread.pull_requests] == [[KERNEL], [helpers]][is_stale:]
    assert all(f"[#{each.number}]" in thread.last_answer for each in thread.pull_requests)
    assert ("One pull request could not be opened" in thread.transcript()) is is_stale


@pytest.mark.parametrize("script", [{"parts": {"first": KERNEL}}, {}])
def test_a_stage_that_stops_still_opens_a_part_that_it_finished(stand_in, thread, script):
    stand_in.push({KERNEL: kernel_source(refuse_late="The GPU is busy.", **script)})
    thread.comment("/liger-perf tune geglu").wait_for_checkpoint().react("+1")
    assert thread.wait_for_end().state is (State.DONE if script else State.FAILED)
    assert len(thread.pull_requests) == len(script)
    assert "The GPU is busy." in thread.last_answer and "`/liger-perf retry`" in thread.last_answer
    assert f"| finalize | {'stopped partway' if script else 'failed'} |" in thread.job.status.text


def test_a_part_that_is_open_is_linked_though_the_others_differ(stand_in):
    stand_in.push({KERNEL: kernel_source(parts={"first": KERNEL, "second": "src/liger_kernel/ops/utils.py"})})
    threads = [stand_in.thread(), stand_in.thread()]
    for thread, variant in zip(threads, ("v1", "v2"), strict=True):
        thread.comment("/liger-perf tune geglu").wait_for_checkpoint()
        assert thread.comment(f"/liger-perf approve {variant}").wait_for_end().state is State.DONE
    assert [each.changed_files for each in threads[1].pull_requests] == [[KERNEL]]
    rival, twin = (each.number for each in threads[0].pull_requests)
    assert f"review [#{twin}]" in threads[1].transcript()
    assert f"another diff for the same code:** [#{rival}]" in threads[1].transcript()
