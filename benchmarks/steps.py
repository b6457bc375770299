"""Measures training steps, tunes them, and checks that an unchanged step is seldom called faster or slower.

    python -m benchmarks.steps [--workspaces FOLDER] [NAME ...]

A name is `step-MODEL`, `tune-MODEL` or `unchanged`. Each row is saved as it ends. With `--workspaces`, a job that was
stopped goes on from where it was, unless it is played as a comment. So do the comparisons of `unchanged`.
"""

import sys
from functools import cache
from pathlib import Path

from benchmarks import common, jobs
from benchmarks.shared_gpu import take_turns
from liger_perf_runners.lab.local import open_lab
from liger_perf_runners.terminal.job import with_its_file
from liger_perf_workflows.lab.model_experiments import RunSteps
from liger_perf_workflows.options.model_requests import parse_step
from liger_perf_workflows.step.tuned_step import Tuning
from liger_perf_workflows.training.alternation import Pair, Runs, alternate
from liger_perf_workflows.training.setup import training_for
from liger_perf_workflows.training.steps import MeasuredStep
from liger_perf_workflows.workspace import Workspace

STEPS = {
    "llama_1b": "benchmarks/models/llama_1b.json",
    "qwen3_0_6b": "benchmarks/models/qwen3_0_6b.json",
    "llama_8b": "llama_3_8b batch_size=2 checkpointing=on",
    "gemma2_2b": "gemma2 batch_size=2",
    "qwen3_moe": "qwen3_moe num_layers=4 batch_size=2",
}
LEAST_GAINS = {"llama_1b": 1.04, "llama_8b": 1.03, "qwen3_0_6b": 1.2}
MOST_MEMORY_GROWTH = 0.02
# Small budgets, since each op that is searched takes minutes.
VARIANTS = {"llama_1b": 1, "llama_8b": 1, "qwen3_0_6b": 4}
# The shortest job, since a comment's can't be resumed.
BY_COMMENT = "llama_1b"
# A workspace that has this, and a row, is not run again: the row has the time that it took.
FINISHED = "finished.txt"
MOST_SECONDS = 180
# The host bounds the second, which is the noisiest kind, and takes the most rounds.
UNCHANGED = [*["llama_1b num_layers=2"] * 3, "qwen3_0_6b num_layers=4 seq_len=512"] * 5


def figures(runs: Runs) -> dict | None:
    if not runs.timed:
        return None
    sizes = {"peak_gb": runs.peak_bytes / 2**30, "above_state_gb": runs.bytes_above_state / 2**30}
    times = {"step_ms": runs.step_us / 1000, "gpu_ms": runs.profile.gpu_us / 1000}
    ops = {f"{op.kernel}_ms": op.gpu_us / 1000 for op in runs.profile.ops}
    return {name: round(value, 2) for name, value in (times | sizes | ops).items()}


def interval(pair: Pair) -> list[float]:
    return [round(each, 3) for each in (pair.speedup().low, pair.speedup().value, pair.speedup().high)]


def step_row(model: str, arguments, folder: Path) -> dict:
    row, results = jobs.row_and_results(
        f"liger-perf step {STEPS[model]}", common.checkout(arguments), arguments, folder
    )
    if row["status"] != "done":
        return row | {"holds": False}
    step = MeasuredStep.model_validate(results["step"])
    row |= step.model_dump(mode="json", include={"machine", "longest_plain", "longest_liger"})
    row |= {"plain": figures(step.plain), "liger": figures(step.liger), "speedup": interval(step.pair)}
    return row | {"holds": common.took_under(row, MOST_SECONDS)}


def tune_row(model: str, arguments, folder: Path) -> dict:
    command = f"{'/' * (model == BY_COMMENT)}liger-perf tune {STEPS[model]} variants={VARIANTS[model]}"
    row, results = jobs.row_and_results(command, common.checkout(arguments), arguments, folder)
    if "tune" not in results:
        return row | {"holds": False}
    tuning = Tuning.model_validate(results["tune"])
    row |= tuning.model_dump(mode="json", include={"machine", "searched"}) | {"speedup": interval(tuning.pair)}
    row |= {name: figures(getattr(tuning, name)) for name in ("plain", "liger", "tuned")}
    row["passed"] = results.get("finalize", {}).get("passed", {})
    pair, against_plain = tuning.pair, tuning.against_plain
    if not (row["passed"] and pair.timed and against_plain.timed):
        return row | {"holds": False}
    row |= {"against_plain": interval(against_plain), "memory_growth": round(pair.memory_growth, 4)}
    row |= {"loss_drift": round(pair.drift, 4), "loss_gap_of_reruns": round(pair.rerun_gap, 4)}
    is_fast = pair.speedup().value >= LEAST_GAINS[model] and against_plain.speedup().value >= 1
    return row | {"holds": all(row["passed"].values()) and is_fast and pair.memory_growth <= MOST_MEMORY_GROWTH}


def compare_unchanged(arguments, results: common.Results) -> None:
    compared = results.rows.get("unchanged", {}).get("compared", [])
    with open_lab(common.checkout(arguments), "unchanged", arguments.device) as lab:

        @cache
        def steps_of(model: str, *options: str) -> RunSteps:
            request = with_its_file(parse_step([str(common.ROOT / STEPS[model]), *options], {}))
            return RunSteps(training=training_for(lab, request), liger=True)

        for words in UNCHANGED[len(compared) :]:
            one, other = alternate(lab, [steps_of(*words.split())] * 2)
            pair = Pair(before=one, after=other)
            found = {"step": words, "gpu": lab.machine().gpu, "rounds": len(one.rounds), "speedup": interval(pair)}
            compared = [*compared, found | {"verdict": pair.speedup().verdict}]
            false = sum(each["verdict"] in ("faster", "slower") for each in compared)
            results.add("unchanged", {"compared": compared, "false": false, "holds": false <= 1})


def main() -> int:
    names = [*(f"step-{each}" for each in STEPS), *(f"tune-{each}" for each in LEAST_GAINS), "unchanged"]
    parser = common.with_jobs(common.parser(__doc__, f"Of {', '.join(names)}"))
    arguments = parser.parse_args()
    common.refuse_unknown(parser, arguments.names, names)
    results = common.Results(arguments.out / f"steps_{arguments.device}.json")

    def add(name: str, folder: Path) -> None:
        verb, _, model = name.partition("-")
        if not model:
            compare_unchanged(arguments, results)
        elif not (name in results.rows and (folder / FINISHED).is_file()):
            results.add(name, row := {"step": step_row, "tune": tune_row}[verb](model, arguments, folder))
            if row["status"] == "done":
                Workspace(folder).write(FINISHED, "")

    if arguments.jobs > 1:
        take_turns()
    common.for_each(arguments.names or names, arguments, add)
    return results.exit_status


if __name__ == "__main__":
    sys.exit(main())
