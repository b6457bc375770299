"""Runs one job on the default budget for each run of the suite, and writes the winners' times.

    python -m benchmarks.speedups [OPTIONS] [RUN ...]

`--out` gets speedups.json, its table and its plot, and each job's diff and comparison under speedups/. Rows of runs
that aren't named, or that crash, stay as they are. It exits with 1 if a run crashes or misses its target. A dry run
writes no rows, and its files go under speedups-dry/.
"""

import argparse
import logging
import os
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from multiprocessing import get_context
from pathlib import Path

from benchmarks.common import RESULTS, Log, refuse_unknown, with_jobs
from benchmarks.shared_gpu import take_turns
from benchmarks.speedup_files import REPLAY, as_json, save_run, write_results
from benchmarks.speedup_runs import RUNS, Run
from liger_perf_runners.lab.local import open_lab
from liger_perf_runners.terminal.variant_files import read_variant
from liger_perf_workflows.judging.speed.ratios import geometric_mean, speedup
from liger_perf_workflows.lab.readings import Measurement
from liger_perf_workflows.liger.releases import release
from liger_perf_workflows.optimize.finalize import finalize
from liger_perf_workflows.optimize.profile import profile
from liger_perf_workflows.optimize.search import search
from liger_perf_workflows.options.parsing import parse_request
from liger_perf_workflows.proposers.generated import Generator
from liger_perf_workflows.proposers.given import GivenFiles
from liger_perf_workflows.proposers.host_sizes.proposer import HostSweep
from liger_perf_workflows.proposers.launch_settings.proposer import LaunchSweep
from liger_perf_workflows.proposers.rewrites.proposer import Rewriter
from liger_perf_workflows.request import Device, Pass
from liger_perf_workflows.search.ranking import Ranking
from liger_perf_workflows.search.records import Report, SearchRecord
from liger_perf_workflows.workflow import Approval, StageContext
from liger_perf_workflows.workspace import Workspace

SOURCES = {
    HostSweep.name: "sweep",
    LaunchSweep.name: "sweep",
    Rewriter.name: "rewrite",
    Generator.name: "generator",
    GivenFiles.name: REPLAY,
}
SECONDS = "seconds_to_the_table.txt"


def perform(name: str, arguments: argparse.Namespace) -> tuple[dict, dict[str, str]]:
    """The run's summary, and the files that are kept beside it."""
    run, log = RUNS[name], Log(name)
    request, turns = parse_request(run.kernel, run.options.split()), take_turns() if arguments.jobs > 1 else None
    logging.basicConfig(format=f"%(asctime)s {name}: %(message)s", force=True)

    def clock() -> float:
        return time.monotonic() - (turns.waited if turns else 0)

    checkout = arguments.repo if arguments.repo and run.release == "0.8.7" else release(run.release)
    with (
        open_lab(checkout, f"release {run.release}", arguments.device) as lab,
        tempfile.TemporaryDirectory() as scratch,
    ):
        workspace = Workspace((arguments.workspaces or Path(scratch)) / name)
        given = {patch.name: read_variant(patch, run.kernel, lab) for patch in run.replayed}
        started = clock()
        if not (resumed := workspace.has("profile")):
            profile(StageContext(request, workspace, lab, log))
        search(StageContext(request, workspace, lab, log, given=given))
        # A job that was stopped halfway has no time of its own.
        if not resumed:
            workspace.write(SECONDS, str(round(clock() - started)))
        seconds = int(timed.read_text()) if (timed := workspace.root / SECONDS).is_file() else None
        ranking, report = Ranking(request, workspace.load("comparison", SearchRecord)), None
        kept = (workspace.root / "comparison.md", *workspace.root.glob("sweep*.csv"))
        files = {file.name: file.read_bytes().decode() for file in kept}
        if winner := ranking.winner:
            files["winner.patch"] = winner.patch.diff
        if winner and not arguments.no_gate:
            approval = Approval(variant=winner.name, digest=winner.patch.digest)
            finalize(StageContext(request, workspace, lab, log, approval))
            report = workspace.load("report", Report)
    about = {"command": run.command, "machine": ranking.search_record.machine.model_dump(exclude={"card"})}
    about["seconds_to_the_table"] = seconds
    return about | outcome(run, ranking, report), files


def outcome(run: Run, ranking: Ranking, report: Report | None) -> dict:
    """The times are those of the final checks, or of the search if there were none."""
    request, search_record, winner = ranking.request, ranking.search_record, ranking.winner
    summary = {"technique": winner and "; ".join(each.technique for each in ranking.lineage(winner)), "checks": {}}
    if report:
        summary["checks"]["it passes the final checks"] = not report.failure
        summary |= {"failure": report.failure} if report.failure else {"tests_passed": report.gate.passed}
    # A dry run has no evidence for most gains.
    if search_record.machine.simulated or "failure" in summary:
        return summary
    if winner is None:
        summary["checks"] |= {"it has a winner": False} if run.least_speedup else {}
        traced = search_record.traces.of(headline := search_record.shapes.headline).reading
        alone = Measurement(case=headline, original=traced, control=traced, variant=traced)
        unchanged = rows_of(run, request, None, search_record.pytorch_timings or alone, search_record.traces)
        return summary | {"unchanged": unchanged}
    measured = ranking.at_the_headline((report or winner).measurements)
    measured = measured.model_copy(
        update={"compiled": search_record.pytorch_timings and search_record.pytorch_timings.compiled}
    )
    summary["peak_bytes"] = {"original": measured.original.peak_bytes, "optimized": measured.variant.peak_bytes}
    sources = [SOURCES[each.proposer] for each in ranking.lineage(winner)]
    source = REPLAY if REPLAY in sources else sources[-1]
    regime, which = ranking.in_regime((report or winner).measurements), request.scope.timed_pass
    summary["speedup_by_shape"] = {each.case.label: round(speedup(each, which).value, 3) for each in regime}
    summary["speedup"] = round(geometric_mean(speedup(each, which) for each in regime).value, 3)
    if run.least_speedup:
        summary["checks"][f"it is at least {run.least_speedup} times faster"] = summary["speedup"] >= run.least_speedup
    return summary | {"rows": rows_of(run, request, source, measured, search_record.traces)}


def rows_of(run, request, source, measured, traces):
    def microseconds(reading, which):
        return round(reading.cost(which), 1) if reading else None

    scope = request.scope.timed_pass
    return [
        {
            "kernel": run.kernel,
            "release": run.release,
            "case": measured.case.label + (", goal=memory" if request.goal == "memory" else ""),
            "pass": which.value,
            "source": source,
            "original_us": microseconds(measured.original, which),
            "optimized_us": microseconds(measured.variant, which),
            "torch_compile_us": microseconds(measured.compiled, which),
            "limit_us": round(traces.limit_us(measured.case, which), 1),
        }
        for which in (Pass if scope is Pass.FULL else [scope])
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="*", metavar="RUN", help=f"Of {', '.join(RUNS)}. Default: all.")
    parser.add_argument("--repo", type=Path, help="A checkout of 0.8.7. Default: the release.")
    parser.add_argument("--out", type=Path, default=RESULTS)
    parser.add_argument("--device", type=Device, default=Device.CUDA, choices=list(Device))
    parser.add_argument("--no-gate", action="store_true", help="Skip the last stage, with Liger's own tests.")
    arguments = with_jobs(parser).parse_args()
    refuse_unknown(parser, arguments.runs, RUNS, "run")
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    # No figure here rests on either.
    os.environ |= {"LIGER_PERF_SCRIPT_RUNS": "none", "LIGER_PERF_NSIGHT": "false"}
    return int(not run_all(list(dict.fromkeys(arguments.runs or RUNS)), arguments))


def run_all(names: list[str], arguments: argparse.Namespace) -> bool:
    held, is_dry = True, arguments.device is Device.CPU
    # A job's waits for the others are counted by its process.
    pool = ProcessPoolExecutor(arguments.jobs, get_context("spawn")) if arguments.jobs > 1 else ThreadPoolExecutor(1)
    with pool:
        running = {pool.submit(perform, name, arguments): name for name in names}
        # After each run, so that a machine that goes away leaves what it has measured.
        for ended in as_completed(running):
            try:
                summary, files = ended.result()
            except Exception as error:
                traceback.print_exception(error)
                print(running[ended], f"crashed: {error}", flush=True)
                held = False
                continue
            save_run(arguments.out / ("speedups" + "-dry" * is_dry) / running[ended], summary, files)
            print(running[ended], as_json(summary), end="", flush=True)
            if not is_dry:
                write_results(arguments.out)
            held &= all(summary["checks"].values())
    return held


if __name__ == "__main__":
    sys.exit(main())
