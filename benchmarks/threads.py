"""Plays four comments through the real bot and runner on this machine's GPU, and checks what they led to.

    python -m benchmarks.threads [--repo PATH] [--out FOLDER] [RUN ...]

GitHub is the stand-in. Each run's thread, pull request, workspace and raw samples go to FOLDER/RUN.
"""

import argparse
import gzip
import hashlib
import json
import re
import shutil
import signal
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from liger_perf_bot.stand_in import Thread, harness
from liger_perf_workflows.judging.speed.guardrails import first_breach
from liger_perf_workflows.judging.speed.ratios import speedup
from liger_perf_workflows.lab.readings import Measurement
from liger_perf_workflows.liger.paths import kernel_file
from liger_perf_workflows.liger.releases import release
from liger_perf_workflows.options.kernel_requests import SearchRequest
from liger_perf_workflows.request import Device, Pass
from liger_perf_workflows.search.ranking import Ranking
from liger_perf_workflows.search.records import Report, SearchRecord, Stop
from liger_perf_workflows.workspace import Workspace


@dataclass(frozen=True)
class Run:
    comment: str
    # The maintainer's reaction at each checkpoint, in order.
    reactions: tuple[str, ...]
    # The rows and width that the run is judged at, and the speed-up that its pull request has to show there.
    shape: tuple[int, int]
    least_speedup: float | None = None
    with_script_and_nsight: bool = False


RUNS = {
    "rms_norm": Run("/liger-perf optimize rms_norm", ("+1", "+1"), (8192, 4096), 1.10, with_script_and_nsight=True),
    "geglu": Run("/liger-perf optimize geglu auto", (), (8192, 14336), 1.07),
    "swiglu": Run("/liger-perf optimize swiglu", ("+1", "-1"), (8192, 14336)),
    "options": Run(
        '/liger-perf optimize rms_norm scope=backward hidden_size=1024 rows=8192 target="backward under 50us"',
        ("+1", "-1"),
        (8192, 1024),
    ),
}
MOST_SECONDS_TO_TABLE = 300


def play(thread: Thread, run: Run) -> int:
    """Returns the number of checkpoints that the job waited at."""
    thread.comment(run.comment)
    waits = 0
    while checkpoint := thread.wait_for_checkpoint_or_end():
        checkpoint.react(run.reactions[waits] if waits < len(run.reactions) else "-1")
        waits += 1
    return waits


def keep(thread: Thread, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    # The variants' whole files, and a registry's entries, are Liger's source. Their patches say the same.
    shutil.copytree(thread.workspace, folder, ignore=shutil.ignore_patterns("*.py", "registry.json"))
    for record in folder.rglob("records/*.json"):
        content = json.loads(record.read_text(), object_hook=lambda part: {} if "before" in part else part)
        record.with_suffix(".json.gz").write_bytes(gzip.compress(json.dumps(content).encode(), mtime=0))
        record.unlink()
    for repeated in folder.rglob("*.md"):
        if not repeated.name.endswith("_notes.md"):
            repeated.unlink()
    comments = (f"### {each.author.login}\n\n{each.text}" for each in thread.comments)
    pulls = thread.pull_requests
    names = {each.number: f"{each.number}_" * (len(pulls) > 1) + "pull_request" for each in pulls}
    (folder / "thread.md").write_text(with_local_links("\n\n".join(comments) + "\n", folder, names))
    (folder / "runner.log").write_text(thread.runner_log)
    for pull in pulls:
        text = with_local_links(f"# {pull.title}\n\n{pull.body}\n", folder, names)
        (folder / f"{names[pull.number]}.md").write_text(text)
        (folder / f"{names[pull.number]}.diff").write_text(pull.diff)


def with_local_links(text: str, folder: Path, pulls: dict[int, str]) -> str:
    """The stand-in that they point at will be gone."""
    for plot in folder.glob("plots/*.png"):
        digest = hashlib.sha256(plot.read_bytes()).hexdigest()[:16]
        text = re.sub(rf"\(http://\S*/{digest}\.png\?raw=true\)", f"(plots/{plot.name})", text)
    text = re.sub(r"\(http://\S*/pull/(\d+)\)", lambda found: f"({pulls[int(found[1])]}.md)", text)
    return re.sub(r" ?\[Details\]\(http://\S*\)", "", text)


def at(shape: tuple[int, int], measurements: list[Measurement]) -> Measurement:
    return next(each for each in measurements if (each.case.rows, each.case.width) == shape)


def summarize(name: str, run: Run, thread: Thread, waits: int) -> dict[str, object]:
    workspace, pulls, kernel = Workspace(thread.workspace), thread.pull_requests, run.comment.split()[2]
    search_record = workspace.load("comparison", SearchRecord)
    table = next(each for each in thread.comments if "| Variant |" in each.text)
    seconds = (table.created_at - thread.comments[0].created_at).total_seconds()
    figures: dict[str, object] = {"seconds_to_table": round(seconds), "stop": search_record.stop}
    checks = {}
    if name == "rms_norm":
        checks["the table comes within 5 minutes"] = seconds < MOST_SECONDS_TO_TABLE
    if run.least_speedup:
        report = workspace.load("report", Report)
        measured = at(run.shape, report.measurements)
        ratio = speedup(measured, Pass.FULL)
        figures |= {
            "original_us": round(measured.original.cost(Pass.FULL), 1),
            "optimized_us": round(measured.variant.cost(Pass.FULL), 1),
            "speedup": [round(each, 3) for each in (ratio.low, ratio.value, ratio.high)],
            "tests": report.gate and report.gate.model_dump(),
        }
        checks |= {
            f"it waits {len(run.reactions)} times": waits == len(run.reactions),
            f"it is at least {run.least_speedup} times faster": ratio.value >= run.least_speedup,
            "no guardrail is broken": first_breach(report.measurements, SearchRequest(kernel=kernel)) is None,
            "one pull request changes the kernel's file alone": [each.changed_files for each in pulls]
            == [[kernel_file(kernel)]],
        }
    elif name == "swiglu":
        checks["it says that the kernel is at the memory limit"] = "is at the memory limit" in table.text
        checks["it judges the sweep's best variant"] = any(each.measurements for each in search_record.variants)
        ranking = Ranking(SearchRequest(kernel=kernel), search_record)
        gains = [ranking.gain(each.measurements).value for each in search_record.variants if not each.rejection]
        figures["best_gain"] = round(max(gains, default=1), 3)
        checks["it offers a pull request only for a gain of 2%"] = (waits == 2) == (max(gains, default=1) >= 1.02)
    else:
        leader = next(each for each in search_record.variants if each.name == search_record.leader)
        measured = at(run.shape, leader.measurements)
        figures |= {
            "original_backward_us": round(measured.original.cost(Pass.BACKWARD), 1),
            "optimized_backward_us": round(measured.variant.cost(Pass.BACKWARD), 1),
        }
        checks |= {
            "the regime is the shape asked for": [(c.rows, c.width) for c in search_record.shapes.regime]
            == [run.shape],
            "only backward is tuned": not any("forward" in each.technique for each in search_record.variants),
            "the target ends the search": search_record.stop is Stop.TARGET_MET,
        }
    return {"comment": run.comment, "machine": search_record.machine.model_dump(), **figures, "checks": checks}


def perform(name: str, repo: Path, folder: Path) -> bool:
    # An empty cache for each run, so that its time includes every compile.
    with tempfile.TemporaryDirectory() as cache:
        environment = {"LIGER_PERF_CACHE": cache, "LIGER_PERF_VERBOSE": "1"}
        if not RUNS[name].with_script_and_nsight:
            environment |= {"LIGER_PERF_SCRIPT_RUNS": "none", "LIGER_PERF_NSIGHT": "false"}
        with harness(repo, Device.CUDA, environment) as github:
            thread = github.thread()
            try:
                summary = summarize(name, RUNS[name], thread, play(thread, RUNS[name]))
            except Exception as error:
                summary = {"error": repr(error), "answer": thread.last_answer, "checks": {"it runs to its end": False}}
            finally:
                keep(thread, folder)
    text = json.dumps(summary, indent=2, ensure_ascii=False)
    (folder / "summary.json").write_text(text + "\n")
    print(name, text, flush=True)
    return all(summary["checks"].values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="*", metavar="RUN", help=f"Of {', '.join(RUNS)}. Default: all.")
    parser.add_argument("--repo", type=Path, help="A Liger checkout. Default: the release.")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results/threads")
    arguments = parser.parse_args()
    if unknown := set(arguments.runs) - set(RUNS):
        parser.error(f"there is no run {unknown.pop()}")
    # As an exception, so that the run so far is kept and its runner is stopped.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    held = [perform(name, arguments.repo or release(), arguments.out / name) for name in arguments.runs or RUNS]
    return int(not all(held))


if __name__ == "__main__":
    sys.exit(main())
