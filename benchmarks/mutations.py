"""Measures the judge: it has to reject each mutant that isn't equivalent, and to pass each harmless edit.

python -m benchmarks.mutations --device cpu [--seed N] [--mutants N] [--harmless N] [--jobs N] [KERNEL ...]

It saves each verdict, and goes on where it stopped. Edits are drawn from the statements that run on this machine: on
any other, the verdict is "could not judge" by construction. A survivor counts against the judge unless
`equivalent_mutants.toml` says why no call can tell it from the original.
"""

import sys
import time
import tomllib
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from pathlib import Path

from benchmarks import common, mutants
from liger_perf_runners.lab.local import open_lab
from liger_perf_runners.terminal.verify import judge_patch
from liger_perf_workflows.coverage.places import places_of
from liger_perf_workflows.judging.calls.recording import record_casebook
from liger_perf_workflows.judging.calls.timed_shapes import choose_shapes
from liger_perf_workflows.judging.inquiry import Inquiry
from liger_perf_workflows.judging.stress.plan import Plan
from liger_perf_workflows.judging.verification import Rightness, weigh
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.liger.paths import Folder, locate
from liger_perf_workflows.options.kernel_requests import SearchRequest
from liger_perf_workflows.patch import FileChange, Patch
from liger_perf_workflows.request import Device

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
    if (unchanged := weigh(inquiry.checks)).verdict is not Rightness.RIGHT:
        raise RuntimeError(f"The unchanged {kernel} gets the verdict `{unchanged.verdict}`. {unchanged.reason}")
    return sorted({places[number].line for number in inquiry.reached})


def own_sources(tree: Folder | Lab, kernel: str) -> dict[str, str]:
    return {path: tree.read(path) for path in locate(kernel, tree).own}


def survey(repo: Path, device: Device, kernel: str) -> dict:
    with open_lab(repo, "mutations", device) as lab:
        return {"lines": lines_that_run(lab, kernel, own_sources(lab, kernel))}


def judge(repo: Path, device: Device, kernel: str, edit: mutants.Edit) -> dict:
    with open_lab(repo, "mutations", device) as lab:
        patch = Patch(files={edit.path: FileChange(before=lab.read(edit.path), after=edit.source)})
        started, found = time.monotonic(), judge_patch(lab, SearchRequest(kernel=kernel), patch, Quiet(kernel))
    row = {"kind": edit.kind, "at": f"{Path(edit.path).name}:{edit.line}", "old": edit.old, "new": edit.new}
    return row | {"verdict": found.verdict, "reason": found.reason[:240], "seconds": round(time.monotonic() - started)}


def edits_of(repo: Path, kernel: str, lines: list[str], arguments) -> dict[str, mutants.Edit]:
    sources, seed = own_sources(Folder(repo), kernel), f"{arguments.seed} {kernel}"
    return {
        f"{kernel}-{edit.key}": edit
        for kinds, count in ((mutants.MUTATIONS, arguments.mutants), (mutants.HARMLESS, arguments.harmless))
        for edit in mutants.drawn(kinds, sources, set(lines), count, seed)
    }


def judge_all(kernels: list[str], arguments, results: common.Results) -> None:
    repo, running = common.checkout(arguments), {}
    with ProcessPoolExecutor(arguments.jobs) as pool:

        def take_up(kernel: str) -> None:
            if kernel not in results.rows:
                running[pool.submit(survey, repo, arguments.device, kernel)] = kernel
                return
            for name, edit in edits_of(repo, kernel, results.rows[kernel]["lines"], arguments).items():
                if name not in results.rows:
                    running[pool.submit(judge, repo, arguments.device, kernel, edit)] = name

        for kernel in kernels:
            take_up(kernel)
        while running:
            for ended in wait(running, return_when=FIRST_COMPLETED).done:
                name = running.pop(ended)
                if error := ended.exception():
                    print(f"{name} has no verdict: {error!r}", flush=True)
                    continue
                results.add(name, ended.result())
                if name in kernels:
                    take_up(name)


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
    parser.add_argument("--jobs", type=int, default=1, help="Edits at once, in a dry run.")
    arguments = parser.parse_args()
    if arguments.jobs > 1 and arguments.device is not Device.CPU:
        parser.error("--jobs needs --device cpu, since verification on a GPU ends by timing")
    results = common.Results(arguments.out / f"mutations_{arguments.device}_seed{arguments.seed}.json")
    judge_all(arguments.names or KERNELS, arguments, results)
    return int(not summarize(results.rows))


if __name__ == "__main__":
    sys.exit(main())
