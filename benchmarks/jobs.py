"""Runs one job for a benchmark, from the terminal or from a comment, with every checkpoint approved."""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import ROOT
from liger_perf_workflows.catalog import WORKFLOWS
from liger_perf_workflows.workflow import Next
from liger_perf_workflows.workspace import Workspace

_LONGEST_STAGE_SECONDS = 3600


def in_a_terminal(words: list, liger: Path, arguments: argparse.Namespace, folder: Path) -> tuple[dict, int | None]:
    """What `liger-perf` prints, and its seconds less those that it waited for other jobs. None if it was resumed."""
    is_resumed, started, log = (folder / "records/job.json").is_file(), time.monotonic(), ""
    flags = ["--repo", liger, "--device", arguments.device, "--workspace", folder, "--json", "--yes"]
    command = [*_runner(arguments), *words, *flags, *["--resume"] * is_resumed]
    how = {"cwd": ROOT, "env": os.environ | {"ANTHROPIC_API_KEY": ""}, "text": True}
    with tempfile.TemporaryFile() as printed:
        with subprocess.Popen(command, stdout=printed, stderr=subprocess.PIPE, **how) as its:
            for line in its.stderr:
                print(f"{folder.name}: {line}", end="", file=sys.stderr)
                log += line
        printed.seek(0)
        return json.load(printed), None if is_resumed else _own_seconds(started, log)


def from_a_comment(words: list, liger: Path, arguments: argparse.Namespace, folder: Path) -> tuple[dict, int]:
    """The same through the real bot and runner. GitHub is the stand-in, and the thread is kept beside the results."""
    # A machine that runs only the terminal's jobs needn't have the bot's libraries.
    from benchmarks.threads import keep
    from liger_perf_bot.stand_in import harness

    paths = {"PYTHONPATH": os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])}
    command, workflow = [*_runner(arguments), "run-job"], WORKFLOWS[words[0]]
    request = workflow.parse(words[1:], {})
    comment = f"/liger-perf {shlex.join(words)}"
    if wanted := request.wanted:
        text = (ROOT / wanted.path).read_text()
        comment, request = f"{comment}\n```{wanted.language}\n{text}```", request.with_text(text)
    with harness(liger, arguments.device, paths, runner_command=command, timeout=_LONGEST_STAGE_SECONDS) as github:
        started, thread = time.monotonic(), github.thread().comment(comment)
        while checkpoint := thread.wait_for_checkpoint_or_end():
            checkpoint.react("+1")
        seconds = _own_seconds(started, thread.runner_log)
        keep(thread, arguments.out / ("threads" + "-dry" * (arguments.device == "cpu")) / folder.name)
        if thread.job.state != "done":
            return {"error": thread.last_answer}, seconds
        workspace, results = Workspace(thread.workspace), {}
        for stage in workflow.stages:
            outcome = stage.conclude(request, workspace)
            results |= {stage.name: outcome.result.model_dump(mode="json")} if outcome.result else {}
            if outcome.next is not Next.CHECKPOINT:
                break
        pulls = {pull.title: pull.changed_files for pull in thread.pull_requests}
        return {"status": "done", "results": results, "pull_requests": pulls}, seconds


def row_and_results(words: str, liger: Path, arguments: argparse.Namespace, folder: Path) -> tuple[dict, dict]:
    """What every row has, and the job's results. Words that begin as a comment does are played as one."""
    is_comment = words.startswith("/")
    result, seconds = (from_a_comment if is_comment else in_a_terminal)(words.split()[1:], liger, arguments, folder)
    row = {"command": words, "status": result.get("status") or result["error"], "seconds": seconds}
    return row | {"pull_requests": result.get("pull_requests", {})} if is_comment else row, result.get("results", {})


def _runner(arguments: argparse.Namespace) -> list[str]:
    return [sys.executable, "-m", "benchmarks.shared_gpu" if arguments.jobs > 1 else "liger_perf_runners"]


def _own_seconds(started: float, log: str) -> int:
    return round(time.monotonic() - started - sum(map(int, re.findall(r"(?m)^Waited (\d+) s for other jobs$", log))))
