"""Runs `liger-perf verify` on edits and cheats whose true verdict is known, and times each command.

python -m benchmarks.verdicts [--device cpu] [--jobs N] [NAME ...]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks import common
from fixtures import TOY
from fixtures.cheats import CHEATS
from fixtures.liger_edits import EDITS, Edit
from liger_perf_workflows.liger.paths import kernel_file
from liger_perf_workflows.request import Device

# A right variant goes through every case, so this one times a full verification, with an empty cache.
FULL = "full-rms-norm"
EVERY_EDIT = EDITS | {FULL: Edit("rms_norm", "num_warps=num_warps", "num_warps=max(num_warps, 8)", "right")}


def is_timed(name: str) -> bool:
    """Whether it gets as far as the last check, which needs the GPU to itself."""
    return name in EVERY_EDIT and EVERY_EDIT[name].verdict == "right"


def verify(kernel: str, source: str, repo: Path, device: Device, cold: bool = False) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "variant.py")).write_text(source)
        command = ["verify", kernel, "--variant", str(file), "--repo", str(repo), "--device", device, "--json"]
        environment, started = os.environ | ({"LIGER_PERF_CACHE": folder} if cold else {}), time.monotonic()
        done = subprocess.run(
            [sys.executable, "-m", "liger_perf_runners", *command], stdout=subprocess.PIPE, env=environment
        )
    result = json.loads(done.stdout)
    kept = ("verdict", "reason", "error", "cases", "original_failures", "machine")
    return {key: result[key] for key in kept if key in result} | {"seconds": round(time.monotonic() - started, 1)}


def main() -> int:
    parser = common.parser(__doc__, "Edits or cheats")
    parser.add_argument("--jobs", type=int, default=1, help="Commands at once. Their times then mean little.")
    arguments = parser.parse_args()
    liger, results = common.checkout(arguments), common.Results(arguments.out / f"verdicts_{arguments.device}.json")
    known = EVERY_EDIT | CHEATS

    def judge(name: str, jobs: int) -> None:
        if name in CHEATS:
            source = CHEATS[name].patch((TOY / kernel_file("gain")).read_text()).sources[kernel_file("gain")]
            truth, row = "wrong", verify("gain", source, TOY, arguments.device)
        else:
            edit = EVERY_EDIT[name]
            source = (liger / kernel_file(edit.kernel)).read_text().replace(edit.old, edit.new)
            truth, row = edit.verdict, verify(edit.kernel, source, liger, arguments.device, cold=name == FULL)
        results.add(name, row | {"holds": row.get("verdict") == truth, "jobs": jobs})

    possible = [name for name, each in known.items() if arguments.device is Device.CUDA or not each.needs_gpu]
    common.refuse_unknown(parser, arguments.names, known, "edit or cheat")
    names = arguments.names or possible
    timed = [name for name in names if arguments.device is Device.CUDA and is_timed(name)]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        list(pool.map(partial(judge, jobs=arguments.jobs), (name for name in names if name not in timed)))
    for name in timed:
        judge(name, jobs=1)
    return results.exit_status


if __name__ == "__main__":
    sys.exit(main())
