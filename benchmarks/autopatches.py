"""Runs `autopatch`'s analysis, its generator and its trials on each causal model that Liger doesn't patch.

    python -m benchmarks.autopatches [--device cpu] [--jobs N] [MODEL_TYPE ...]
    python -m benchmarks.autopatches --supported [--device cpu] [MODEL_TYPE ...]

With `--supported` it analyzes the models that Liger does patch, which reads nothing of their patches, and compares
its decisions with the calls that those patches make. Each row is saved as it ends. Without names, it goes on with
the models that have no row yet.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from queue import Queue

from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as CAUSAL

from benchmarks import common
from liger_perf_runners.lab.local import open_lab
from liger_perf_workflows.autopatch.stages import settled
from liger_perf_workflows.autopatch.trials import flags_for
from liger_perf_workflows.lab.model_experiments import InspectModel, RunSteps
from liger_perf_workflows.liger.name_graph import Package
from liger_perf_workflows.liger.patched_models import patch_functions
from liger_perf_workflows.liger.paths import Folder
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.text import markdown
from liger_perf_workflows.training.setup import tiny_training

# Of a norm's call.
SETTINGS = ("offset", "casting_mode", "in_place")


def unsupported(lab, model_type: str) -> dict:
    found = lab.run(InspectModel(training=tiny_training(lab, model_type)))
    row = {"left_alone": {each.title: each.reason for each in found.gaps}}
    if not found.parts:
        return row | {"flags": [], "holds": True}
    written, findings = settled(lab, found)
    row["left_alone"] |= {each.title: each.reason for each in written.dropped}
    flags = sorted(flag for flag, is_on in flags_for(written.parts).items() if is_on)
    return row | {"flags": flags, "trials": findings.trials, "holds": not findings.faults}


def supported(lab, model_type: str) -> dict:
    training = tiny_training(lab, model_type)
    found = lab.run(InspectModel(training=training))
    flags, ours, theirs = flags_for(found.parts), set(), set()
    for part in (each for each in found.parts if flags[each.replacement.flag]):
        settings = part.replacement.settings
        ours |= {*part.kernels, *(f"{name}={settings[name]}" for name in SETTINGS if name in settings)}
    for op in lab.run(RunSteps(training=training, liger=True, profiled=True)).profile.ops:
        given = (pair for call in op.calls for pair in zip(call.case.parameters, call.case.args, strict=False))
        has_settings = all(name in [each.name for each in op.calls[0].case.parameters] for name in SETTINGS)
        theirs |= {op.kernel, *(f"{each.name}={its}" for each, its in given if each.name in SETTINGS and has_settings)}
    row = {"both": sorted(ours & theirs), "only_ours": sorted(ours - theirs), "only_ligers": sorted(theirs - ours)}
    reasons = {each.title: each.evidence for each in found.parts} | {each.title: each.reason for each in found.gaps}
    return row | {"evidence": reasons if ours != theirs else {}, "holds": True}


def table(rows: dict[str, dict]) -> str:
    def cells(name: str, row: dict) -> list[str]:
        left = row.get("refused") or ", ".join(f"`{each}`" for each in row["left_alone"])
        return [markdown.code(name), ", ".join(map(markdown.code, row.get("flags", []))), markdown.text(left[:200])]

    header = ["Model type", "On by default", "Left alone, or why it is refused"]
    return markdown.table(header, (cells(*each) for each in sorted(rows.items()))) + "\n"


def main() -> int:
    parser = common.parser(__doc__, "Model types")
    parser.add_argument("--supported", action="store_true")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    liger, kind = common.checkout(arguments), "decisions" if arguments.supported else "autopatches"
    patched, results = (
        patch_functions(Package.of(Folder(liger))),
        common.Results(arguments.out / f"{kind}_{arguments.device}.json"),
    )
    left = [each for each in CAUSAL if (each in patched) == arguments.supported and each not in results.rows]
    names: Queue[str | None] = Queue()
    for each in [*(arguments.names or left), *[None] * arguments.jobs]:
        names.put(each)

    def work(_: int) -> None:
        with open_lab(liger, kind, arguments.device) as lab:
            for name in iter(names.get, None):
                started = time.monotonic()
                try:
                    row = (supported if arguments.supported else unsupported)(lab, name)
                except Refusal as cause:
                    row = {"refused": str(cause)[:400], "holds": True}
                results.add(name, row | {"seconds": round(time.monotonic() - started)})

    with ThreadPoolExecutor(arguments.jobs) as pool:
        list(pool.map(work, range(arguments.jobs)))
    if not arguments.supported:
        (arguments.out / f"{kind}_{arguments.device}.md").write_text(table(results.rows), encoding="utf-8")
    return results.exit_status


if __name__ == "__main__":
    sys.exit(main())
