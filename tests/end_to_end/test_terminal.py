import json
import shlex
import shutil
from pathlib import Path

import pytest

from liger_perf_workflows.search.records import Report
from liger_perf_workflows.workspace import Workspace
from tests.runners.command_line import in_this_process

KERNEL = "src/liger_kernel/ops/gain.py"

pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture
def liger_perf(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: in_this_process(*words, "--repo", toy, "--device", "cpu")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_optimize_asks_at_each_checkpoint_and_leaves_the_checkout_alone(toy, monkeypatch, few_cases):
    monkeypatch.chdir(toy)
    before, words = (
        contents(toy),
        ["optimize", "gain", "--scope", "backward", "variants=1", "--json", "--device", "cpu"],
    )
    done = in_this_process(*words, typed="y\nmaybe\ny\n")
    result = json.loads(done.stdout)
    assert (done.returncode, result["status"], done.stderr.count("Shall I")) == (0, "done", 3)
    assert "+        if infer_device_arch()" in result["diff"]
    assert "in forward" not in result["messages"]["search"]
    assert contents(toy) == before


def test_auto_with_apply_writes_the_winner_into_the_checkout(liger_perf, toy, tmp_path, few_cases):
    done = liger_perf("optimize", "gain", "--auto", "variants=1", "rows=2048", "hidden_size=768", "--apply")
    assert done.returncode == 0, done.stderr
    assert "2048×768" in done.stdout
    assert (toy / KERNEL).read_text() == (tmp_path / "optimization/gain/gain_v1.py").read_text()


def test_a_winner_that_fails_ligers_tests_is_not_applied(liger_perf, toy, few_cases):
    with (toy / "test/transformers/test_gain.py").open("a") as tests:
        tests.write(
            "\n\ndef test_no_gpu_is_special():\n"
            "    assert 'hopper' not in open('src/liger_kernel/ops/gain.py').read()\n"
            "\n\ndef test_broken_all_along():\n    assert False\n"
        )
    before = contents(toy)
    done = liger_perf("optimize", "gain", "--auto", "scope=backward", "variants=1", "--apply", "--json")
    result = json.loads(done.stdout)
    assert (result["status"], result["diff"], contents(toy)) == ("failed", None, before)
    gate = Workspace(Path(result["workspace"])).load("report", Report).gate
    assert ["test_no_gpu_is_special" in name for name in gate.broken] == [True]
    assert ["test_broken_all_along" in name for name in gate.inherited] == [True]


def test_with_nobody_to_ask_it_stops_and_an_earlier_workspace_is_kept(liger_perf, tmp_path):
    assert liger_perf("profile", "gain").returncode == 0
    done = liger_perf("optimize", "gain")
    assert (done.returncode, "`--auto` goes on without asking" in done.stdout) == (0, True)
    assert liger_perf("profile", "gain", "hiden_size=3").returncode == 2
    assert sorted(path.parent.name for path in tmp_path.glob("optimization/*/profile.md")) == ["gain", "gain.1"]


def test_the_checkout_is_found_from_a_folder_inside_it(toy, monkeypatch):
    monkeypatch.chdir((toy / KERNEL).parent)
    assert "in _gain_backward" in in_this_process("candidates", "gain").stdout


def test_an_interrupted_job_says_how_to_go_on(liger_perf, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("liger_perf_runners.terminal.job.open_lab", interrupt)
    done = liger_perf("optimize", "gain")
    assert (done.returncode, "`--resume`" in done.stderr) == (130, True)


@pytest.mark.parametrize(
    ("new", "status", "start"),
    [
        ("weight * upstream + 0 * weight.sum()", 0, "Right."),
        ("upstream", 1, "Wrong. At"),
        # The interpreter has no objection to a Python built-in on a kernel's argument.
        ("upstream * weight + 0 * int(n_cols)", 1, "Wrong. At 4096×1024 bfloat16 it can't launch on sm_80 (A100)"),
    ],
)
def test_verify_exits_with_its_verdict(liger_perf, toy, tmp_path, new, status, start):
    (tmp_path / "mine.py").write_text((toy / KERNEL).read_text().replace("upstream * weight", new))
    done = liger_perf("verify", "gain", "--variant", "mine.py")
    assert (done.returncode, done.stdout[: len(start)]) == (status, start)


@pytest.mark.parametrize(
    ("words", "message"),
    [(["optimize", "gain", "gaol=speed"], "goal"), (["verify", "gian", "--variant", "x"], "Did you mean `gain`?")],
)
def test_what_cannot_run_exits_with_2_and_the_cause(liger_perf, words, message):
    done = liger_perf(*words, "--json")
    assert (done.returncode, message in json.loads(done.stdout)["error"]) == (2, True)


def test_a_wrong_verdict_gives_a_command_that_shows_it_again(liger_perf, toy, tmp_path):
    (tmp_path / "my file.py").write_text((toy / KERNEL).read_text().replace("return y", "return y.clamp(-50, 50)"))
    first = json.loads(liger_perf("verify", "gain", "--variant", "my file.py", "--json").stdout)
    again = liger_perf(*shlex.split(first["reproduce"])[1:])
    assert (again.returncode, first["reason"].partition("), ")[2] in again.stdout) == (1, True)


def test_kernels_says_what_works_and_why_not(liger_perf, toy):
    for name in ("unscripted", "untested", "broken_script"):
        shutil.copy(toy / KERNEL, toy / KERNEL.replace("gain", name))
    for name in ("untested", "broken_script"):
        (toy / f"benchmark/scripts/benchmark_{name}.py").write_text("import gone\n")
    tests = (toy / "test/transformers/test_gain.py").read_text().replace("ops.gain", "ops.broken_script")
    (toy / "test/transformers/test_broken_script.py").write_text(tests)
    listed = {each["kernel"]: each for each in json.loads(liger_perf("kernels", "--json").stdout)}
    assert {name: bool(each["works"]) for name, each in listed.items()} == {
        "broken_script": True,
        "gain": True,
        "unscripted": False,
        "untested": False,
    }
    assert "No module named 'gone'" in listed["broken_script"]["note"]
    assert "has no benchmark script" in listed["unscripted"]["note"]
    assert "has no test file" in listed["untested"]["note"]
    assert "1 of 1 kernels can be optimized" in liger_perf("kernels", "gain", "--try").stdout
