"""For every kernel: does `profile` work, does a harmless edit pass, and does a generated wrong one fail?

    python -m benchmarks.breadth [--device cpu] [--only profile|verify] [--jobs N] [NAME ...]

A name is a kernel of 0.8.7, KERNEL@0.7.0, or `gain`, a kernel of our own that is added to a copy of 0.8.7.
"""

import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import libcst
from libcst import matchers

from benchmarks import common
from benchmarks.verdicts import TOY
from liger_perf_runners.lab import open_lab
from liger_perf_workflows.casebook import record_casebook
from liger_perf_workflows.lab import Lab
from liger_perf_workflows.naming import gate_file, script_file
from liger_perf_workflows.optimize.profile import profile
from liger_perf_workflows.patch import FileChange, Patch, kernel_file
from liger_perf_workflows.preflight import preflight
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.releases import release
from liger_perf_workflows.request import Request
from liger_perf_workflows.shapes import choose_shapes
from liger_perf_workflows.verification import verify_fully
from liger_perf_workflows.workflow import StageContext
from liger_perf_workflows.workspace import Workspace

OTHERS = ["fused_add_rms_norm@0.7.0", "layer_norm@0.7.0", "gain"]
FACTORS = {"right": "1", "wrong": "1.05"}


def scaled(source: str, factor: str) -> str:
    """Multiplies what each `tl.store` stores or, in a file with none, each backward's upstream gradient."""

    def store(call: libcst.Call, _: object) -> libcst.Call:
        value = libcst.parse_expression(f"({module.code_for_node(call.args[1].value)}) * {factor}")
        return call.with_deep_changes(call.args[1], value=value)

    def backward(function: libcst.FunctionDef, _: object) -> libcst.FunctionDef:
        upstream = function.params.params[1].name.value
        first = libcst.parse_statement(f"{upstream} = {upstream} * {factor}")
        return function.with_deep_changes(function.body, body=[first, *function.body.body])

    module = libcst.parse_module(source)
    stores = matchers.Call(func=matchers.Attribute(value=matchers.Name("tl"), attr=matchers.Name("store")))
    if matchers.findall(module, stores):
        return matchers.replace(module, stores, store).code
    return matchers.replace(module, matchers.FunctionDef(name=matchers.Name("backward")), backward).code


def try_profile(lab: Lab, kernel: str) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        profile(StageContext(Request(kernel=kernel), Workspace(Path(folder)), lab, common.Unwatched()))
        return {"says": Path(folder, "profile.md").read_text().partition("\n")[0], "holds": True}


def try_verify(lab: Lab, kernel: str) -> dict:
    source, casebook = lab.read(kernel_file(kernel)), record_casebook(lab, kernel)
    shapes, verdicts = choose_shapes(casebook, Request(kernel=kernel)), {}
    for truth, factor in FACTORS.items():
        patch = Patch(files={kernel_file(kernel): FileChange(before=source, after=scaled(source, factor))})
        verdicts[truth] = verify_fully(lab, kernel, patch, [], shapes, casebook)
    return {
        "cases": verdicts["right"].cases,
        "harmless": f"{verdicts['right'].verdict}. {verdicts['right'].reason}".strip(),
        "wrong": f"{verdicts['wrong'].verdict}. {verdicts['wrong'].reason}".strip(),
        "original_failures": verdicts["right"].original_failures,
        "holds": all(each.verdict == truth for truth, each in verdicts.items()),
    }


def source_for(name: str, liger: Path, scratch: Path) -> Path:
    if name != "gain":
        return release(name.partition("@")[2]) if "@" in name else liger
    shutil.copytree(liger, scratch / "liger")
    for path in (kernel_file(name), script_file(name), gate_file(name)):
        shutil.copy(TOY / path, scratch / "liger" / path)
    return scratch / "liger"


def main() -> int:
    parser = common.parser(__doc__, "Kernels")
    parser.add_argument("--only", choices=["profile", "verify"])
    parser.add_argument("--jobs", type=int, default=1, help="Verifications at once. Profiles always run alone.")
    arguments = parser.parse_args()
    liger, results = common.checkout(arguments), common.Results(arguments.out / f"breadth_{arguments.device}.json")
    kernels = sorted(path.stem for path in liger.glob(kernel_file("[a-z]*")))
    complete = [
        each for each in kernels if (liger / script_file(each)).is_file() and (liger / gate_file(each)).is_file()
    ]

    def attempt(name: str, what: str) -> None:
        kernel, started = name.partition("@")[0], time.monotonic()
        with tempfile.TemporaryDirectory() as scratch:
            try:
                with open_lab(source_for(name, liger, Path(scratch)), name, arguments.device) as lab:
                    machine = preflight(lab, Request(kernel=kernel))
                    row = (try_profile if what == "profile" else try_verify)(lab, kernel)
                row["machine"] = machine.model_dump()
            except Refusal as refusal:
                row = {"refusal": str(refusal), "holds": False}
        results.add(f"{name} {what}", row | {"seconds": round(time.monotonic() - started)})

    for what, jobs in (("profile", 1), ("verify", arguments.jobs)):
        if arguments.only in (None, what):
            with ThreadPoolExecutor(jobs) as pool:
                names = arguments.names or [*complete, *OTHERS]
                list(pool.map(attempt, names, [what] * len(names)))
    return results.exit_status


if __name__ == "__main__":
    sys.exit(main())
