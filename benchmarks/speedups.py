"""Runs one model-free job on the default budget for each case of the suite, and writes the winners' times.

    python -m benchmarks.speedups [OPTIONS] [RUN ...]

`--out` gets speedups.json, its table and its plot, and each job's diff and comparison under speedups/. Rows of runs
that aren't named stay as they are. It exits with 1 if a run misses its target. A dry run writes no rows.
"""

import argparse
import json
import logging
import os
import sys
import tempfile
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.common import Log
from benchmarks.shared_gpu import TakingTurns, Turns
from liger_perf_runners.lab import open_lab
from liger_perf_runners.variant_files import read_variant
from liger_perf_workflows.cases import TensorSpec
from liger_perf_workflows.experiments import Measure, RecordScript
from liger_perf_workflows.optimize.finalize import finalize
from liger_perf_workflows.optimize.profile import profile
from liger_perf_workflows.optimize.records import Comparison, Report
from liger_perf_workflows.optimize.search import PROPOSERS, search
from liger_perf_workflows.optimize.standing import Standing
from liger_perf_workflows.options import parse_request
from liger_perf_workflows.proposers.rewriter import Rewriter
from liger_perf_workflows.proposers.sweep import LaunchSweep
from liger_perf_workflows.releases import release
from liger_perf_workflows.request import Device, Pass
from liger_perf_workflows.workflow import Approval, StageContext
from liger_perf_workflows.workspace import Workspace

ROUNDS = 40
SOURCES = {LaunchSweep.name: "sweep", Rewriter.name: "rewrite"}
REPLAY = "model-replay"


@dataclass(frozen=True)
class Run:
    kernel: str
    options: str
    # What the winner has to reach: a speed-up, and at most this share of the original's peak memory.
    least_speedup: float | None = None
    most_memory: float | None = None
    release: str = "0.8.7"


WIDE_BACKWARD = "scope=backward rows=2048 hidden_size="
RUNS = {
    "published": Run("fused_add_rms_norm", f"{WIDE_BACKWARD}16384 dtype=float32", 3.35, 1.0, "0.7.0"),
    "wide_rows": Run("fused_add_rms_norm", f"{WIDE_BACKWARD}32768 dtype=bfloat16", 3.0),
    "jsd": Run("jsd", "rows=2048", 2.0),
    "jsd_memory": Run("jsd", "rows=2048 goal=memory", most_memory=0.85),
    "group_norm": Run("group_norm", "model=suite", 2.0),
    "geglu_14336": Run("geglu", "rows=8192 intermediate_size=14336", 1.07),
    "geglu_18944": Run("geglu", "rows=8192 intermediate_size=18944", 1.54),
    "rms_norm_4096": Run("rms_norm", "rows=8192 hidden_size=4096", 1.14),
    "rms_norm_1024": Run("rms_norm", "rows=8192 hidden_size=1024", 1.45),
    "layer_norm": Run("layer_norm", "rows=8192 hidden_size=4096", 1.12),
    "fused_add_rms_norm": Run("fused_add_rms_norm", "rows=8192 hidden_size=4096", 1.09),
}

# For torch.compile, over each op's own arguments. Liger's scripts have a peer only at their own shapes.
_F = "torch.nn.functional"
DEFINITIONS = {
    "fused_add_rms_norm": f"lambda x, r, w, eps, *_: ({_F}.rms_norm(s := x + r, w.shape, w, eps), s)",
    "rms_norm": f"lambda x, w, eps, *_: {_F}.rms_norm(x, w.shape, w, eps)",
    "layer_norm": f"lambda x, w, b, eps, *_: {_F}.layer_norm(x, w.shape, w, b, eps)",
    "group_norm": f"lambda x, w, b, channels, groups, eps: {_F}.group_norm(x, groups, w, b, eps)",
    "geglu": f"lambda a, b, *_: {_F}.gelu(a, approximate='tanh') * b",
    "jsd": "lambda q, p, *_: (p.exp() * (p - (m := ((p.exp() + q.exp()) / 2).log())) + q.exp() * (q - m)).sum()"
    " / (2 * len(q))",
}


class WithSuiteModel:
    """A lab whose group_norm script also knows 64×128×4096 in 32 groups: no job option reaches its channels."""

    def __init__(self, lab):
        self._lab = lab

    def __getattr__(self, name):
        return getattr(self._lab, name)

    def run(self, experiment):
        result = self._lab.run(experiment)
        if not isinstance(experiment, RecordScript) or experiment.kernel != "group_norm":
            return result
        case = result.own[-1]
        shapes = ((64, 128, 4096), (128,), (128,))
        tensors = [TensorSpec(**dict(old) | {"shape": new}) for old, new in zip(case.tensors, shapes, strict=True)]
        case = case.model_copy(update={"args": (*tensors, 128, 32, case.args[-1]), "point": None, "origin": "suite"})
        return result.model_copy(update={"by_model": result.by_model | {"suite": [case]}})


def folder_of(name: str, replayed: Path | None) -> str:
    return f"speedups/{name}{'_replayed' * bool(replayed)}"


def perform(name: str, replayed: Path | None, arguments: argparse.Namespace, turns: Turns) -> tuple[list[dict], dict]:
    """The run's rows, and its summary. A replayed model's patch goes through the same job, as its only variant."""
    run, folder, log = RUNS[name], arguments.out / folder_of(name, replayed), Log(name)
    request, threading.current_thread().name = parse_request(run.kernel, run.options.split()), folder.name
    checkout = arguments.repo if arguments.repo and run.release == "0.8.7" else release(run.release)
    with (
        open_lab(checkout, f"release {run.release}", arguments.device) as own,
        tempfile.TemporaryDirectory() as scratch,
    ):
        lab = WithSuiteModel(TakingTurns(own, turns) if arguments.jobs > 1 else own)
        workspace = Workspace((arguments.workspaces or Path(scratch)) / folder.name)
        given = {replayed.name: read_variant(replayed, run.kernel, own)} if replayed else {}
        if not (resumed := workspace.has("profile")):
            profile(StageContext(request, workspace, lab, log))
        started = time.monotonic()
        search(StageContext(request, workspace, lab, log, given=given), () if replayed else PROPOSERS)
        comparison = workspace.load("comparison", Comparison)
        seconds = round(time.monotonic() - started) if arguments.jobs == 1 and not resumed else None
        summary = {"machine": comparison.machine.model_dump(), "search_seconds": seconds}
        folder.mkdir(parents=True, exist_ok=True)
        for kept in (workspace.root / "comparison.md", *workspace.root.glob("sweep*.csv")):
            (folder / kept.name).write_bytes(kept.read_bytes())
        if (winner := Standing(request, comparison).winner) is None:
            # A dry run has no evidence for most gains.
            return [], summary | {"checks": {} if comparison.machine.simulated else {"it has a winner": False}}
        (folder / "winner.patch").write_text(winner.patch.diff)
        summary |= {"technique": winner.technique, "checks": {}}
        if not arguments.no_gate:
            approval = Approval(variant=winner.name, digest=winner.patch.digest)
            finalize(StageContext(request, workspace, lab, log, approval))
            if failure := workspace.load("report", Report).failure:
                return [], summary | {"failure": failure, "checks": {"it passes the final checks": False}}
            summary["checks"]["it passes the final checks"] = True
        if comparison.machine.simulated:
            return [], summary
        peer = {"peer": "definition", "definition": DEFINITIONS[run.kernel], "compiled_peer": True}
        cases = [comparison.shapes.headline]
        (measured,) = lab.run(Measure(kernel=run.kernel, patch=winner.patch, cases=cases, rounds=ROUNDS, **peer)).cases
    source = REPLAY if replayed else SOURCES[winner.proposer]
    summary["peak_bytes"] = {"original": measured.original.peak_bytes, "optimized": measured.variant.peak_bytes}
    summary["checks"] |= checks(run, request.scope.timed_pass, measured)
    return rows_of(run, request, source, measured, comparison.traces), summary


def checks(run, which, measured):
    speedup = measured.original.cost(which) / measured.variant.cost(which)
    memory = measured.variant.peak_bytes / measured.original.peak_bytes
    held = (
        {f"it is at least {run.least_speedup} times faster": speedup >= run.least_speedup} if run.least_speedup else {}
    )
    return held | ({f"its peak is at most {run.most_memory:.0%}": memory <= run.most_memory} if run.most_memory else {})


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


def write_results(folder: Path, new: list[dict]) -> None:
    def key(row):
        return row["kernel"], row["release"], row["case"], row["pass"], row["source"] == REPLAY

    file = folder / "speedups.json"
    rows = list({key(row): row for row in [*(json.loads(file.read_text()) if file.is_file() else []), *new]}.values())
    file.write_text(json.dumps(rows, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    # One line for each job: forward plus backward, or the one pass that it was asked to tune.
    whole = {key(row)[:3] for row in rows if row["pass"] == Pass.FULL}
    shown = [row for row in rows if row["pass"] == Pass.FULL or key(row)[:3] not in whole]
    (folder / "speedups.md").write_text(table(shown), encoding="utf-8")
    plot(shown).savefig(folder / "speedups.png", dpi=120)


def table(rows: list[dict]) -> str:
    lines = ["| Kernel | Release | Case | Pass | Source | Original | Optimized | Speed-up | torch.compile | Limit |"]
    lines.append("|---" * 10 + "|")
    for row in rows:
        original, optimized, compiled, limit = (
            "–" if row[key] is None else f"{row[key]:,.0f} µs" for key in row if key.endswith("_us")
        )
        names = [row[key] for key in ("kernel", "release", "case", "pass", "source")]
        speedup = f"{row['original_us'] / row['optimized_us']:.2f}×"
        lines.append(f"| {' | '.join([*names, original, optimized, speedup, compiled, limit])} |")
    return "\n".join(lines) + "\n"


def plot(rows: list[dict]) -> Figure:
    figure = Figure(figsize=(9, 1.2 + 0.55 * len(rows)), layout="constrained")
    axes = figure.subplots()
    series = {"liger-perf": "optimized_us", "torch.compile": "torch_compile_us", "The limit": "limit_us"}
    for shift, (label, key) in enumerate(series.items(), start=-1):
        known = {place + shift / 4: row["original_us"] / row[key] for place, row in enumerate(rows) if row[key]}
        axes.bar_label(axes.barh(list(known), list(known.values()), 0.25, label=label), fmt="%.2f×", fontsize=7)
    labels = [f"{row['kernel']} {row['release']}, {row['source']}\n{row['case']}, {row['pass']}" for row in rows]
    axes.set_yticks(range(len(rows)), labels, fontsize=8)
    axes.invert_yaxis()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("Speed-up over Liger, in GPU time")
    axes.legend()
    return figure


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="*", metavar="RUN", help=f"Of {', '.join(RUNS)}. Default: all.")
    parser.add_argument("--repo", type=Path, help="A checkout of 0.8.7. Default: the release.")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    parser.add_argument("--device", type=Device, default=Device.CUDA, choices=list(Device))
    parser.add_argument("--replayed", action="append", default=[], metavar="RUN=PATCH", help="From benchmarks.replay.")
    parser.add_argument("--no-gate", action="store_true", help="Skip the last stage, with Liger's own tests.")
    parser.add_argument("--workspaces", type=Path, help="Keep the jobs' workspaces here, and resume those that are.")
    parser.add_argument("--jobs", type=int, default=1, help="Runs at once. All timing runs alone.")
    arguments = parser.parse_args()
    jobs = [(name, Path(patch)) for name, _, patch in (each.partition("=") for each in arguments.replayed)]
    jobs = [*((name, None) for name in arguments.runs or ([] if jobs else RUNS)), *jobs]
    if unknown := {name for name, _ in jobs} - set(RUNS):
        parser.error(f"there is no run {unknown.pop()}")
    logging.basicConfig(format="%(asctime)s %(threadName)s: %(message)s")
    # No figure here rests on either.
    os.environ |= {"LIGER_PERF_SCRIPT_RUNS": "none", "LIGER_PERF_NSIGHT": "false"}
    held, turns = True, Turns(arguments.jobs)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        running = {pool.submit(perform, *job, arguments, turns): folder_of(*job) for job in jobs}
        # After each run, so that a machine that goes away leaves what it has measured.
        for ended in as_completed(running):
            try:
                rows, summary = ended.result()
            except Exception as error:
                traceback.print_exception(error)
                rows, summary = [], {"failure": str(error), "checks": {"it runs to its end": False}}
            text = json.dumps(summary, indent=2, ensure_ascii=False)
            Workspace(arguments.out).write(f"{running[ended]}/summary.json", text + "\n")
            print(running[ended], text, flush=True)
            if rows:
                write_results(arguments.out, rows)
            held &= all(summary["checks"].values())
    return int(not held)


if __name__ == "__main__":
    sys.exit(main())
