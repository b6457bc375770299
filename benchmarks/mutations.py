"""Measures the judge: it has to reject each mutant that isn't equivalent, and to pass each harmless edit.

python -m benchmarks.mutations --device cpu [--seed N] [--mutants N] [--harmless N] [KERNEL ...]

It saves each verdict, and goes on where it stopped. Edits are drawn from the statements that run on this machine: on
any other, the verdict is "could not judge" by construction. A survivor counts against the judge unless
`equivalent_mutants.toml` says why no call can tell it from the original.
"""

import sys
import time
import tomllib
from collections import Counter
from pathlib import Path

from benchmarks import common, mutants
from liger_perf_runners.lab.local import open_lab
from liger_perf_runners.terminal.verify import judge_patch
from liger_perf_workflows.coverage.places import places_of
from liger_perf_workflows.judging.calls.recording import record_casebook
from liger_perf_workflows.judging.calls.timed_shapes import choose_shapes
from liger_perf_workflows.judging.inquiry import Inquiry
from liger_perf_workflows.judging.stress.plan import Plan
from liger_perf_workflows.judging.verification import Rightness
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.liger.paths import locate
from liger_perf_workflows.options.kernel_requests import SearchRequest
from liger_perf_workflows.patch import FileChange, Patch

KERNELS = """relu_squared geglu layer_norm softmax dyt tvd kl_div swiglu rope group_norm fused_add_rms_norm rms_norm jsd
cross_entropy fused_linear_cross_entropy orpo_loss""".split()  # noqa: SIM905
EQUIVALENT = tomllib.loads(Path(__file__).with_name("equivalent_mutants.toml").read_text())
LEAST_REJECTED = 0.98


class Quiet(common.Log):
    def step(self, doing, done, total):
        pass


def lines_that_run(lab: Lab, kernel: str, sources: dict[str, str]) -> list[str]:
    whole = Patch(files={path: FileChange(before="", after=source) for path, source in sources.items()})
    same = Patch(files={path: FileChange(before=source, after=source) for path, source in sources.items()})
    places, casebook = [each for each in places_of(whole) if each.way is None], record_casebook(lab, kernel)
    plan = Plan([], choose_shapes(casebook, SearchRequest(kernel=kernel)), casebook, lab.machine(kernel), same)
    (inquiry := Inquiry(lab, same, dict(enumerate(places)))).run(kernel, plan.cases)
    if inquiry.has_a_fault:
        raise SystemExit(f"The judge calls the unchanged {kernel} wrong.")
    return sorted({places[number].line for number in inquiry.reached})


def judge_edits(lab: Lab, kernel: str, arguments, results: common.Results) -> None:
    sources = {path: lab.read(path) for path in locate(kernel, lab).own}
    if kernel not in results.rows:
        results.add(kernel, {"lines": lines_that_run(lab, kernel, sources)})
    lines, seed = set(results.rows[kernel]["lines"]), f"{arguments.seed} {kernel}"
    for kinds, count in ((mutants.MUTATIONS, arguments.mutants), (mutants.HARMLESS, arguments.harmless)):
        for edit in mutants.drawn(kinds, sources, lines, count, seed):
            if (name := f"{kernel}-{edit.key}") in results.rows:
                continue
            patch = Patch(files={edit.path: FileChange(before=sources[edit.path], after=edit.source)})
            started, found = time.monotonic(), judge_patch(lab, SearchRequest(kernel=kernel), patch, Quiet(name))
            row = {"kind": edit.kind, "at": f"{Path(edit.path).name}:{edit.line}", "old": edit.old, "new": edit.new}
            row |= {
                "verdict": found.verdict,
                "reason": found.reason[:240],
                "seconds": round(time.monotonic() - started),
            }
            results.add(name, row)


def summarize(rows: dict[str, dict]) -> bool:
    mutated = {name: row for name, row in rows.items() if row.get("kind") in mutants.MUTATIONS}
    harmless = {name: row for name, row in rows.items() if row.get("kind") in mutants.HARMLESS}
    survivors = {name: row for name, row in mutated.items() if row["verdict"] == Rightness.RIGHT}
    rejected = {name: row for name, row in harmless.items() if row["verdict"] != Rightness.RIGHT}
    for name, row in (survivors | rejected).items():
        why = row["reason"] or EQUIVALENT.get(name, "MISSED")
        print(f"{name} at {row['at']}: `{row['old']}` → `{row['new']}`\n    {why}")
    counts, equivalent = Counter(row["verdict"] for row in mutated.values()), len(survivors.keys() & EQUIVALENT.keys())
    share = (len(mutated) - len(survivors)) / max(len(mutated) - equivalent, 1)
    print(
        f"{len(mutated)} mutants of {sum('lines' in row for row in rows.values())} kernels: {counts[Rightness.WRONG]} "
        f"wrong, {counts[Rightness.UNKNOWN]} could not be judged, {equivalent} passed and are equivalent, "
        f"{len(survivors) - equivalent} were missed. {share:.1%} of those that aren't equivalent are rejected.\n"
        f"{len(rejected)} of {len(harmless)} harmless edits are rejected."
    )
    return share >= LEAST_REJECTED and not rejected


def main() -> int:
    parser = common.parser(__doc__, "Kernels")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--mutants", type=int, default=26, help="For each kernel.")
    parser.add_argument("--harmless", type=int, default=3, help="For each kernel.")
    arguments = parser.parse_args()
    results = common.Results(arguments.out / f"mutations_{arguments.device}_seed{arguments.seed}.json")
    with open_lab(common.checkout(arguments), "mutations", arguments.device) as lab:
        for kernel in arguments.names or KERNELS:
            judge_edits(lab, kernel, arguments, results)
    return int(not summarize(results.rows))


if __name__ == "__main__":
    sys.exit(main())
