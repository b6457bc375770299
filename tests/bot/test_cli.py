import io
import json
import os
import subprocess
import sys

import pytest
from rich.console import Console

from fixtures import TOY
from liger_perf_bot.demo.change import to_judge
from liger_perf_bot.demo.play import play
from liger_perf_bot.inbox.commands import parse_comment
from liger_perf_bot.stand_in import State
from liger_perf_workflows.catalog import WORKFLOWS
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.text.terminal import readable


def bot(*words, comment="", **variables):
    command = [sys.executable, "-m", "liger_perf_bot", *words]
    return subprocess.run(command, input=comment, capture_output=True, text=True, env=os.environ | variables)


@pytest.fixture
def console(tmp_path, monkeypatch):
    monkeypatch.setenv("LIGER_PERF_CACHE", str(tmp_path / "cache"))
    return Console(file=io.StringIO(), width=100)


@pytest.fixture
def keyboard():
    """Makes standard input a pipe that stays open."""
    saved, (reading, writing) = os.dup(0), os.pipe()
    os.dup2(reading, 0)
    yield lambda keys: os.write(writing, keys)
    os.dup2(saved, 0)
    for descriptor in (saved, reading, writing):
        os.close(descriptor)


def test_the_demo_shows_the_thread_and_ends_on_the_diff(console, thread):
    assert play(console, thread, "/liger-perf optimize geglu", yes=True)
    shown = console.file.getvalue()
    assert shown.index("Profile of geglu") < shown.index("reacts with 👍") < shown.index("Draft pull request #2")
    assert shown.endswith("-num_warps = 4\n+num_warps = 16\n")
    assert "liger-perf:" not in shown


def test_the_demo_reads_answers_from_a_pipe(console, thread, keyboard):
    keyboard(b"y\nn\n")
    assert play(console, thread, "/liger-perf optimize geglu", yes=False)
    assert (thread.job.stage, thread.job.state) == ("search", State.REJECTED)


def test_the_demo_does_not_wait_on_a_silent_pipe(console, thread, keyboard):
    with pytest.raises(Refusal, match="--yes"):
        play(console, thread, "/liger-perf optimize geglu", yes=False)


def test_the_demo_fails_with_its_job(console, start):
    assert not play(console, start({"refuse": "No GPU."}).thread(), "/liger-perf optimize geglu", yes=True)
    assert "No GPU." in console.file.getvalue()


def test_a_demo_of_bench_judges_a_second_checkout_or_a_remark(toy):
    def change(words, head=None):
        return to_judge(parse_comment(f"/liger-perf {words}", WORKFLOWS).commands, TOY, head)

    (toy / "src/liger_kernel/utils.py").unlink()
    assert change("bench", toy) == {"src/liger_kernel/utils.py": None}
    assert change("bench gain")["src/liger_kernel/ops/gain.py"].endswith("# A remark.\n")
    assert change("compare gain") is None
    for words, cause in {"bench": "needs a change", "bisect gain good=a bad=b": "nothing to bisect"}.items():
        with pytest.raises(Refusal, match=cause):
            change(words)


def test_folds_and_plots_read_well_in_a_terminal():
    body = "<details><summary>More</summary>\n\n![time](x.png)\x1b\n\n</details>\n<!-- hidden -->"
    assert readable(body) == "**▾ More**\n\n*(plot: time)*"


def test_parse_prints_json():
    parsed = json.loads(bot("parse", comment="/liger-perf optimize geglu variants=2\n/liger-perf optimzie").stdout)
    assert [(command["verb"], command["max_variants"]) for command in parsed["commands"]] == [("optimize", 2)]
    assert parsed["problems"] == ["`optimzie` isn't a command. Did you mean `optimize`?"]


def test_serve_names_a_missing_setting_and_shows_no_secret():
    served = bot(
        "serve", LIGER_PERF_BOT_WEBHOOK_SECRET="hush", LIGER_PERF_BOT_PORT="many", LIGER_PERF_BOT_LANCHER="hush"
    )
    assert served.returncode == 2
    assert "LIGER_PERF_BOT_APP_ID: Field required" in served.stderr
    assert "LIGER_PERF_BOT_PORT: " in served.stderr
    assert "LIGER_PERF_BOT_LANCHER: no such setting. Did you mean `launcher`?" in served.stderr
    assert "hush" not in served.stderr


def test_the_bot_imports_no_torch():
    script = "import sys, liger_perf_bot.stand_in, liger_perf_workflows.catalog; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
