"""`step` and `tune` as dry runs on a tiny model, from a comment and from the terminal."""

import json

from fixtures import few_cases
from liger_perf_bot.stand_in import State
from tests.runners.command_line import in_this_process
from tests.runners.repositories import GAIN

CONFIG = '```json\n{"model_type": "llama", "num_hidden_layers": 3}\n```'


def test_comments_measure_a_step_and_tune_it(start, toy_with_models):
    thread = start(toy_with_models, runner_command=few_cases.RUNNER).thread().comment("/liger-perf step config.json")
    thread.settle()
    assert "in a fenced `json` block" in thread.last_answer
    assert thread.comment(f"/liger-perf step config.json\n{CONFIG}").wait_for_end().state is State.DONE
    assert "| `gain` | 5 | 18×256 float32 |" in thread.last_answer
    thread.comment("/liger-perf tune llama variants=2").wait_for_checkpoint().react("+1")
    table = thread.wait_for_checkpoint()
    assert "keeps its loss and gradients" in table.text, table.text
    table.react("+1")
    assert thread.wait_for_end().state is State.DONE, thread.transcript()
    (pull,) = thread.pull_requests
    assert (pull.changed_files, pull.branch.startswith("liger-perf/tune-llama-gain-")) == ([GAIN], True)


def test_the_terminal_tunes_and_resumes(toy_with_models, cache, few_cases, tmp_path):
    words = ["tune", "llama", "variants=2", "--repo", toy_with_models, "--device", "cpu", "--json"]
    words += ["--workspace", tmp_path / "job"]
    assert json.loads(in_this_process(*words, typed="y\nn\n").stdout)["status"] == "stopped"
    before, resumed = (toy_with_models / GAIN).read_text(), in_this_process(*words, "--resume", "--yes", "--apply")
    assert "Looking for variants" not in resumed.stderr
    assert json.loads(resumed.stdout)["status"] == "done" and (toy_with_models / GAIN).read_text() != before
