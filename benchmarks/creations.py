"""Runs `create` on ops that Liger lacks, or on each problem of a folder in KernelBench's form.

    python -m benchmarks.creations [NAME ...]
    python -m benchmarks.creations --problems KernelBench/level1 --device cpu [NAME ...]

Each row is saved as it ends. With `--problems`, those that already have a row are skipped.
"""

import re
import sys
from pathlib import Path

from benchmarks import common, jobs
from liger_perf_workflows.create.records import Validation
from liger_perf_workflows.liger.releases import release
from liger_perf_workflows.request import Pass

_QWEN = "from=transformers.models.qwen3_next.modeling_qwen3_next"
OPS = {
    "relu_squared": "from=benchmarks/ops/relu_squared.py",
    "gated_rms_norm": f"{_QWEN}:Qwen3NextRMSNormGated hidden_size=4096",
    "quick_gelu": "from=transformers.activations:QuickGELUActivation",
    "sigmoid_gate": "from=benchmarks/ops/sigmoid_gate.py",
    "l2_norm": f"{_QWEN}:l2norm",
    "clamped_swiglu": "from=benchmarks/ops/clamped_swiglu.py",
    "cohere_layer_norm": "from=transformers.models.cohere.modeling_cohere:CohereLayerNorm hidden_size=4096",
}
# Later releases have it.
RELEASES = {"relu_squared": "0.7.0"}
MOST_SECONDS, LEAST_OF_COMPILED, LEAST_OF_THE_LIMIT = 300, 1 / 1.03, 0.8


def created(words: list[str], liger: Path, arguments, folder: Path) -> dict:
    result, seconds = jobs.in_a_terminal(["create", *words], liger, arguments, folder)
    row = {"status": result.get("status", "refused"), "seconds": seconds}
    if "error" in result:
        # The line's number is kept, and not the problem's own code.
        return row | {"cause": re.sub(r" \(`.*?`\)(?=,)", "", result["error"])}
    validation = Validation.model_validate(result["results"]["validate"])
    row |= {"gpu": validation.machine.gpu, "cases": validation.verification.cases}
    return row | ({"cause": validation.failure} if validation.failure else figures(validation))


def figures(validation: Validation) -> dict:
    measured = validation.measurements[-1]
    ours, pytorch, compiled = measured.original, measured.pytorch, measured.compiled
    found = {"memory_saved": 1 - ours.peak_bytes / pytorch.peak_bytes} if pytorch else {}
    if ours.timed and pytorch and compiled:
        found |= {f"{each}_speedup": pytorch.cost(each) / ours.cost(each) for each in (Pass.FORWARD, Pass.BACKWARD)}
        found["of_compiled"] = compiled.cost(Pass.FULL) / ours.cost(Pass.FULL)
        found["of_the_limit"] = validation.limit_us / ours.cost(Pass.FULL)
    return {"shape": measured.case.label} | {name: round(its, 3) for name, its in found.items()}


def holds(row: dict, is_timed: bool) -> bool:
    is_fast = row.get("of_compiled", 0) >= LEAST_OF_COMPILED and row.get("of_the_limit", 0) >= LEAST_OF_THE_LIMIT
    return row["status"] == "done" and common.took_under(row, MOST_SECONDS) and (is_fast or not is_timed)


def main() -> int:
    parser = common.with_jobs(
        common.parser(__doc__, f"Of {', '.join(OPS)}; or the problems' file names, without `.py`")
    )
    parser.add_argument("--problems", type=Path, help="A folder of files in KernelBench's form.")
    arguments = parser.parse_args()
    known = sorted(each.stem for each in arguments.problems.glob("*.py")) if arguments.problems else list(OPS)
    common.refuse_unknown(parser, arguments.names, known)
    results = common.Results(
        arguments.out / f"{'problems' if arguments.problems else 'creations'}_{arguments.device}.json"
    )

    def add(name: str, folder: Path) -> None:
        if arguments.problems:
            words = ["problem", "--from", str(arguments.problems.absolute() / f"{name}.py")]
            row = created(words, common.checkout(arguments), arguments, folder)
            results.add(name, row | {"holds": row["status"] in ("done", "refused")})
        else:
            liger = release(RELEASES[name]) if name in RELEASES else common.checkout(arguments)
            row = created([name, *OPS[name].split()], liger, arguments, folder)
            row["command"] = f"liger-perf create {name} {OPS[name]}"
            results.add(name, row | {"holds": holds(row, arguments.device == "cuda")})

    waiting = [each for each in known if not (arguments.problems and each in results.rows)]
    common.for_each(arguments.names or waiting, arguments, add)
    return results.exit_status


if __name__ == "__main__":
    sys.exit(main())
