from contextlib import nullcontext

from fixtures.made_up import SOURCE
from fixtures.two_ops import Tune, variant
from liger_perf_runners.terminal import job
from liger_perf_workflows.liger.paths import kernel_file
from tests.runners.command_line import in_this_process


def test_a_change_that_passed_is_kept_as_a_patch_when_the_stage_stops(tmp_path, monkeypatch):
    made_up = Tune(tmp_path / "unused", monkeypatch)
    made_up.offers, made_up.lab.hangs_in_tests = [variant("loss", 5), variant("norm", 3)], "loss"
    (norm := tmp_path / kernel_file("norm")).parent.mkdir(parents=True)
    norm.write_text(SOURCE)
    monkeypatch.setattr(job, "open_lab", lambda *_: nullcontext(made_up.lab))
    monkeypatch.setattr(job, "find_source", lambda _: (tmp_path, "abc123"))
    done = in_this_process("tune", "llama_1b", "variants=6", "--workspace", tmp_path / "job", "--yes", "--apply")
    assert (done.returncode, norm.read_text()) == (2, SOURCE)
    assert "1 of 2 changes passed" in done.stdout and "`--resume`" in done.stderr
    diff = (tmp_path / "job/llama_1b_part.patch").read_text()
    assert kernel_file("norm") in diff and kernel_file("loss") not in diff
