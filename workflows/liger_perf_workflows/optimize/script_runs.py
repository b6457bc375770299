"""Runs of Liger's own benchmark script. They are kept as context: no verdict rests on them."""

import base64
import csv
import io

from liger_perf_workflows.judging.calls.timed_shapes import registry_name
from liger_perf_workflows.lab.experiments import PlotScript, RunScript
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.lab.protocol import ExperimentFailed
from liger_perf_workflows.options.kernel_requests import SearchRequest
from liger_perf_workflows.search.records import Profile, Variant
from liger_perf_workflows.workflow import StageContext

# The original's rows from the same attempt as the variants', since times are never compared across attempts.
ORIGINAL = "original"


def wanted(context: StageContext[SearchRequest], machine: Machine) -> bool:
    return not machine.simulated and context.request.runs_the_script and context.lab.script_runs != "none"


def results_file(name: str) -> str:
    return f"benchmarks/{name}_results.csv"


def run_script(
    context: StageContext[SearchRequest], profile: Profile, name: str, variant: Variant | None = None
) -> list[str]:
    """Returns a note for the report if the script failed."""
    request = context.request
    model = registry_name(profile.casebook.script, request.model) if request.model else None
    try:
        run = context.lab.run(RunScript(kernel=request.kernel, patch=variant.patch if variant else None, model=model))
    except ExperimentFailed as failure:
        return [f"Liger's benchmark script failed on {variant.name if variant else 'the original'}. {failure}"]
    context.workspace.write(results_file(name), run.csv)
    return []


def run_beside_original(context: StageContext[SearchRequest], profile: Profile, variants: list[Variant]) -> list[str]:
    notes = run_script(context, profile, ORIGINAL)
    return notes + [note for variant in variants for note in run_script(context, profile, variant.name, variant)]


def has_results(context: StageContext[SearchRequest], *names: str) -> bool:
    return all((context.workspace.root / results_file(name)).is_file() for name in names)


def plot(context: StageContext[SearchRequest], variant: str) -> list[str]:
    """Returns the plots' paths in the workspace."""
    original, optimized = ((context.workspace.root / results_file(name)).read_text() for name in (ORIGINAL, variant))
    plots = context.lab.run(PlotScript(kernel=context.request.kernel, csv=merge(original, optimized)))
    paths = []
    for index, encoded in enumerate(plots.base64_by_name.values()):
        paths.append(f"plots/script_{index}.png")
        context.workspace.write(paths[-1], base64.b64decode(encoded))
    return paths


def merge(original: str, optimized: str) -> str:
    """One table with three kinds of provider: the script's others, the original and the optimized kernel."""
    reader = csv.DictReader(io.StringIO(original))
    rows = [_renamed(row, "original") for row in reader]
    rows += [_renamed(row, "optimized") for row in csv.DictReader(io.StringIO(optimized)) if _is_liger(row)]
    merged = io.StringIO()
    writer = csv.DictWriter(merged, reader.fieldnames or [])
    writer.writeheader()
    writer.writerows(rows)
    return merged.getvalue()


def _is_liger(row: dict[str, str]) -> bool:
    return row["kernel_provider"].startswith("liger")


def _renamed(row: dict[str, str], version: str) -> dict[str, str]:
    return row | {"kernel_provider": f"{row['kernel_provider']} ({version})"} if _is_liger(row) else row
