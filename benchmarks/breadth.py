"""For every kernel: does `profile` work, does a harmless edit pass, and does a generated wrong one fail?

    python -m benchmarks.breadth [--device cpu] [--only profile|verify] [--jobs N] [NAME ...]

A name is a kernel of 0.8.7, KERNEL@0.7.0, or `gain`, a kernel of our own that is added to a copy of 0.8.7.
Liger's script and Nsight Compute are left out, since a profile only notes their failure.
"""

import logging
import os
import shutil
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import libcst
from libcst import matchers

from benchmarks import common
from benchmarks.shared_gpu import take_turns
from fixtures import TOY
from liger_perf_runners.lab.local import open_lab
from liger_perf_runners.terminal.verify import judge_patch
from liger_perf_workflows.judging.preflight import preflight
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.liger.paths import Folder, locate
from liger_perf_workflows.liger.releases import release
from liger_perf_workflows.optimize.profile import profile
from liger_perf_workflows.options.kernel_requests import SearchRequest
from liger_perf_workflows.patch import FileChange, Patch
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.workflow import StageContext
from liger_perf_workflows.workspace import Workspace

OTHERS = ["fused_add_rms_norm@0.7.0", "layer_norm@0.7.0", "gain"]
FACTORS = {"wrong": "1.05", "right": "1"}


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
        profile(StageContext(SearchRequest(kernel=kernel), Workspace(Path(folder)), lab, common.Log(kernel)))
        return {"says": Path(folder, "profile.md").read_text().partition("\n")[0], "holds": True}


def try_verify(lab: Lab, kernel: str) -> dict:
    source, verdicts = lab.read(main := locate(kernel, lab).main), {}
    for truth, factor in FACTORS.items():
        patch = Patch(files={main: FileChange(before=source, after=scaled(source, factor))})
        verdicts[truth] = judge_patch(lab, SearchRequest(kernel=kernel), patch, common.Log(f"{kernel}, {truth}"))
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
    files = locate(name, Folder(TOY))
    for path in (files.main, files.script, files.tests):
        shutil.copy(TOY / path, scratch / "liger" / path)
    return scratch / "liger"


def main() -> int:
    parser = common.parser(__doc__, "Kernels")
    parser.add_argument("--only", choices=["profile", "verify"])
    parser.add_argument("--jobs", type=int, default=1, help="Kernels at once. All timing runs alone.")
    arguments = parser.parse_args()
    liger, results = common.checkout(arguments), common.Results(arguments.out / f"breadth_{arguments.device}.json")
    names = arguments.names or [*common.complete_kernels(liger), *OTHERS]
    trials = {"verify": try_verify, "profile": try_profile}

    def attempt(name: str) -> None:
        kernel, threading.current_thread().name = name.partition("@")[0], name
        with (
            tempfile.TemporaryDirectory() as scratch,
            open_lab(source_for(name, liger, Path(scratch)), name, arguments.device) as lab,
        ):
            for what in [arguments.only] if arguments.only else trials:
                try:
                    machine = preflight(lab, SearchRequest(kernel=kernel))
                    row = trials[what](lab, kernel) | {"machine": machine.model_dump()}
                except Refusal as refusal:
                    row = {"refusal": str(refusal), "holds": False}
                except Exception as error:
                    logging.exception("It crashed.")
                    row = {"crash": repr(error), "holds": False}
                results.add(f"{name} {what}", row)

    logging.basicConfig(format="%(asctime)s %(threadName)s: %(message)s")
    os.environ |= {"LIGER_PERF_SCRIPT_RUNS": "none", "LIGER_PERF_NSIGHT": "false"}
    take_turns()
    with ThreadPoolExecutor(arguments.jobs) as pool:
        list(pool.map(attempt, names))
    return results.exit_status


if __name__ == "__main__":
    sys.exit(main())
