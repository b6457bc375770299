"""Checks what a dry run would offer against what was timed on a GPU.

    python -m benchmarks.dry_runs [NAME ...]

Each file of results/sweeps is the `sweep.csv` of a job of `benchmarks.speedups` on an H100. Launch settings are looked
up there, shape by shape, and rewrites in that job's winner. Exits with 1 if a setting that is offered was over 2%
slower in its pass, or a rewrite is not among the winner's.
"""

import csv
import json
import shlex
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import common
from benchmarks.speedup_runs import RUNS
from liger_perf_runners.lab.local import open_lab
from liger_perf_workflows.liger.releases import release
from liger_perf_workflows.optimize.profile import profile
from liger_perf_workflows.optimize.resume import open_notebook
from liger_perf_workflows.options.parsing import parse_request
from liger_perf_workflows.proposers.launch_settings.proposer import sweep
from liger_perf_workflows.proposers.launch_settings.result import Swept
from liger_perf_workflows.proposers.launch_settings.wording import setting_name
from liger_perf_workflows.proposers.rewrites.screening import Screening
from liger_perf_workflows.request import Device
from liger_perf_workflows.search.base import base_on
from liger_perf_workflows.search.records import Profile
from liger_perf_workflows.source.op_files import Project
from liger_perf_workflows.workflow import StageContext
from liger_perf_workflows.workspace import Workspace

SWEEPS = common.RESULTS / "sweeps"
HARMLESS = 0.98


def recorded_speedups(name: str, swept: Swept) -> Iterator[tuple[str, float | None]]:
    """From the first heat, in which every setting ran."""
    with (SWEEPS / f"{name}.csv").open(encoding="utf-8") as file:
        rows = {(row["shape"], row["setting"]): row for row in reversed(list(csv.DictReader(file)))}
    clauses = swept.table.simplest()
    for site in dict.fromkeys(each.site for each in clauses):
        for index, clause in swept.table.applied(clauses, site).items():
            shape, setting, column = (
                swept.table.cases[index].label,
                setting_name(site, clause.setting),
                f"{site.in_pass}_us",
            )
            own = rows.get((shape, setting))
            yield f"{setting} at {shape}", own and round(float(rows[shape, "original"][column]) / float(own[column]), 2)


def check(name: str) -> dict:
    run = RUNS[name]
    request = parse_request(run.kernel, shlex.split(run.options))
    with tempfile.TemporaryDirectory() as folder, open_lab(release(run.release), run.release, Device.CPU) as lab:
        profile(context := StageContext(request, Workspace(Path(folder)), lab, common.Log(name)))
        notebook = open_notebook(context, context.workspace.load("profile", Profile), None)
        swept, project = sweep(lab, notebook, base_on(lab, notebook, None)), Project.of(run.kernel, lab)
        rewrites = [each.technique for each in Screening(lab, notebook.ranking, project).choose(project)]
    settings = dict(recorded_speedups(name, swept)) if swept else {}
    winner = json.loads((common.RESULTS / "speedups" / name / "summary.json").read_text()).get("technique") or ""
    unconfirmed = [each for each in rewrites if each not in winner]
    holds = not unconfirmed and all(its is None or its >= HARMLESS for its in settings.values())
    return {"settings": settings, "rewrites": rewrites, "rewrites_not_in_the_winner": unconfirmed, "holds": holds}


def main() -> int:
    arguments = common.parser(__doc__, "Jobs of benchmarks.speedups").parse_args()
    results = common.Results(arguments.out / "dry_runs.json")
    for name in arguments.names or sorted(each.stem for each in SWEEPS.glob("*.csv")):
        results.add(name, check(name))
    return results.exit_status


if __name__ == "__main__":
    sys.exit(main())
