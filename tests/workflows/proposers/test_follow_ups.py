import pytest

from fixtures.made_up import FILE, Job, Offers, Unwatched, WithTwoPasses, behaviour, two_passes
from liger_perf_runners.lab.local import open_lab
from liger_perf_workflows.optimize.profile import profile
from liger_perf_workflows.optimize.search import search
from liger_perf_workflows.options.parsing import parse_request
from liger_perf_workflows.patch import FileChange, Patch
from liger_perf_workflows.proposers.launch_settings.proposer import LaunchSweep
from liger_perf_workflows.request import Device
from liger_perf_workflows.search.records import SearchRecord
from liger_perf_workflows.workflow import StageContext
from liger_perf_workflows.workspace import Workspace
from tests.workflows.stopping import Stopped, StopsAt


def mine(forward, backward):
    return {"mine.py": Patch(files={FILE: FileChange(before=two_passes({}, {}), after=two_passes(forward, backward))})}


def searched(folder, forward, backward, **options):
    return Job(folder, WithTwoPasses(), **options).search(given=mine(forward, backward))


@pytest.mark.parametrize(
    ("options", "forward", "backward", "kept"),
    [
        ({}, {"forward": 0.2}, {"backward": 1.11}, "forward"),
        ({}, {"forward": 0.2}, {"backward": 1.05}, "forward"),
        ({}, {"forward": 0.2}, {"backward": 0.9, "other": {"backward": 1.2}}, "forward"),
        ({}, {"forward": 3}, {"backward": 0.9}, "backward"),
        ({"scope": "backward"}, {"forward": 1.2}, {"backward": 0.5}, "backward"),
    ],
)
def test_the_faster_pass_wins_without_the_slower(tmp_path, options, forward, backward, kept):
    job = searched(tmp_path, forward, backward, **options)
    (pull_request,) = job.finalize().pull_requests
    assert (job.offered[0], behaviour(pull_request.patch)) == ("v2", forward if kept == "forward" else backward)
    assert job.search_record.variants[1].has_led


@pytest.mark.parametrize(
    ("options", "forward", "backward"),
    [
        ({}, {"forward": 0.2}, {"backward": 0.9}),
        ({}, {"forward": 1.0}, {"backward": 1.2}),
        ({}, {"forward": 0.2, "other": {"forward": 1.2}}, {"backward": 1.2}),
        ({}, {"forward": 0.2}, {"backward": 1.2, "wrong": "smoke"}),
        ({"scope": "backward"}, {"forward": 0.2}, {"backward": 1.2}),
        ({"max_variants": 1}, {"forward": 0.2}, {"backward": 1.2}),
        ({"only": "rewrites"}, {"forward": 0.2}, {"backward": 1.2}),
    ],
)
def test_nothing_is_made_where_it_could_not_win_or_was_not_asked_for(tmp_path, options, forward, backward):
    assert len(searched(tmp_path, forward, backward, **options).search_record.variants) == 1


def test_the_table_and_the_pull_request_say_what_was_left_out(tmp_path, said):
    job = searched(tmp_path, {"forward": 0.2}, {"backward": 0.5, "other": {"backward": 1.12}})
    said(job.outcome.message.partition("<details>")[0] + job.finalize().pull_requests[0].body.partition("|")[0])


def test_passes_that_need_each_other_get_a_note_and_no_row(tmp_path):
    job = searched(tmp_path, {"forward": 0.2, "wrong": "smoke"}, {"backward": 1.2, "wrong": "never"})
    assert (len(job.search_record.variants), job.offered) == (1, [])
    assert "v1's forward doesn't work with the original backward" in job.outcome.message


@pytest.mark.parametrize("step", ["Sweeping v1", "Judging v2", "Sweeping v2"])
def test_a_resumed_search_makes_it_once(tmp_path, step):
    given = mine({"forward": 0.2}, {"backward": 1.2})
    with pytest.raises(Stopped):
        Job(tmp_path, WithTwoPasses()).search(given=given, observer=StopsAt(step))
    job = Job(tmp_path, WithTwoPasses()).search(Offers([]), given=given)
    assert (len(job.search_record.variants), job.offered) == (2, ["v2"])


def test_a_real_file_keeps_its_forward_and_is_swept_once(toy, cache, few_cases, tmp_path):
    lean = (toy / FILE).read_text()
    wasteful = lean.replace("        return y\n", "        return y.clone()\n")
    (toy / FILE).write_text(wasteful)
    # Its backward has to be gated, and its forward doesn't.
    given = FileChange(before=wasteful, after=lean.replace("return dx,", "return dx.clone(),").replace("= 4", "= 2"))
    with open_lab(toy, "test", Device.CPU) as lab:
        workspace, request = Workspace(tmp_path / "job"), parse_request("gain", ["goal=speed", "rows=8192"])
        context = StageContext(request, workspace, lab, Unwatched(), given={"mine.py": Patch(files={FILE: given})})
        profile(context)
        search(context, [LaunchSweep()])
    record = workspace.load("comparison", SearchRecord)
    made = [(each.builds_on, each.part_of, each.was_gated, bool(each.rejection)) for each in record.variants]
    assert (made[0], made[2:]) == ((None, None, True, True), [(None, "v1", False, False), ("v3", None, False, False)])
    assert (record.variants[2].patch.sources, record.leader) == ({FILE: lean}, "v4")
