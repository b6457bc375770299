"""Runs whole jobs of `autopatch`, with their new tests and their training steps. Each row is saved as it ends.

python -m benchmarks.autopatch_jobs [--device cpu] [NAME ...]
"""

import sys
from pathlib import Path

from benchmarks import common, jobs, steps
from liger_perf_workflows.autopatch.records import Validation
from liger_perf_workflows.liger.releases import release

# With what is special about each.
MODELS = {
    "nemotron": "upstream has patched it since",
    "ministral": "upstream has patched it since",
    "olmoe": "a mixture of experts",
    "vaultgemma": "a soft cap",
    "cohere2": "scaled logits",
    "ernie4_5": "an interleaved rotation",
    "seed_oss": "dropout inside the MLP",
    "minicpm3": "a divided hidden state",
    "nanochat": "a reversed rotation",
    "diffllama": "nothing",
}
# These go from a comment to a pull request.
RELEASES = {"nemotron": "0.7.0", "ministral": "0.7.0"}
OPTIONS, MOST_SECONDS = "num_layers=4 batch_size=2", 300


def row_of(model: str, liger: Path, arguments, folder: Path) -> dict:
    command = f"{'/' * (model in RELEASES)}liger-perf autopatch {model} {OPTIONS}"
    row, results = jobs.row_and_results(command, liger, arguments, folder)
    if "validate" not in results:
        return row | {"holds": False}
    found = Validation.model_validate(results["validate"])
    row |= {"special": MODELS[model], "gpu": found.machine.gpu, "failure": found.failure, "notes": found.notes}
    row |= {"trials": found.findings.trials, "convergence_tests": found.convergence and found.convergence.passed}
    if (step := found.step) and step.pair.timed:
        row |= {name: steps.figures(getattr(step, name)) for name in ("plain", "liger")}
        row["speedup"] = steps.interval(step.pair)
    return row | {"holds": row["status"] == "done" and common.took_under(row, MOST_SECONDS)}


def main() -> int:
    parser = common.with_jobs(common.parser(__doc__, f"Of {', '.join(MODELS)}"))
    arguments = parser.parse_args()
    common.refuse_unknown(parser, arguments.names, MODELS)
    results = common.Results(arguments.out / f"autopatch_jobs_{arguments.device}.json")

    def add(name: str, folder: Path) -> None:
        liger = release(RELEASES[name]) if name in RELEASES else common.checkout(arguments)
        results.add(name, row_of(name, liger, arguments, folder))

    common.for_each(arguments.names or MODELS, arguments, add)
    return results.exit_status


if __name__ == "__main__":
    sys.exit(main())
