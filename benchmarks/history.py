"""Runs `liger-perf bench` on commits of Liger's own history, and on changes that are broken on purpose.

python -m benchmarks.history --clone FOLDER [--device cpu] [--again] [NAME ...]

A name is a commit, a broken change, `known` for all whose right verdict is known, or `recent` for the last 40 commits
up to ead96b61 that touch `src/`. It goes on where it stopped, and keeps each report.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks import common
from liger_perf_runners.lab.checkout import make_scratch_copy
from liger_perf_workflows.liger.paths import PACKAGE_FOLDER

LAST, RECENT = "ead96b61", 40
NOT_COVERED, JUDGED = ("could not judge",), ("fine", "fixes a fault", "results changed", "less exact", "slower")
KNOWN = {
    "e44a5fe8": ("wrong", "less exact"),
    "9ac26bb8": ("fixes a fault",),
    "05b43a14": ("fixes a fault",),
    # Its tests pass, but the layer that it moves to the new kernel can no longer go backward twice.
    "80f19ad7": ("wrong",),
    # It also edits launches that only Blackwell runs, and its helper has a branch for each kind of device.
    "91ae44ae": NOT_COVERED,
    "b8f093ad": JUDGED,
    "70c83b26": NOT_COVERED,
    "8020e691": NOT_COVERED,
    "57848d53": ("fine",),
    "87d7057a": ("fine",),
    "39a1f454": ("fine",),
}
# Where what counts is which kernels are judged: exactly these, among any files.
KERNELS = {"91ae44ae": {"geglu", "rms_norm", "swiglu"}, "80f19ad7": {"vocab_parallel_cross_entropy"}}
# Edits to 0.8.7: the file, what is replaced and by what, and the right verdicts.
BROKEN = {
    "package-raises": ("ops/__init__.py", "\nfrom liger_kernel", "\nraise RuntimeError\nfrom liger_kernel", ("wrong",)),
    "dpo-sign": ("chunked_loss/dpo_loss.py", "-F.logsigmoid(logits_diff)", "F.logsigmoid(logits_diff)", ("wrong",)),
    "cute-gradient": (
        "ops/backends/_cutedsl/swiglu.py",
        "return da, db, N",
        "return -da, db, N",
        ("wrong", *NOT_COVERED),
    ),
    "undefined-name": (
        "ops/rms_norm.py",
        "torch.xpu.get_device_properties(X",
        "xpu.get_device_properties(X",
        ("wrong",),
    ),
}


def git(folder: Path, *words: str) -> str:
    command = ["git", "-C", str(folder), "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com", *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


@contextmanager
def broken(name: str, release: Path) -> Iterator[Path]:
    path, old, new, _ = BROKEN[name]
    with tempfile.TemporaryDirectory() as scratch:
        make_scratch_copy(release, repo := Path(scratch, "repo"), Path(scratch, "site"))
        git(repo, "init", "-q")
        git(repo, "add", "-A")
        git(repo, "commit", "-qm", "0.8.7")
        file = repo / PACKAGE_FOLDER / path
        file.write_text(file.read_text().replace(old, new, 1))
        git(repo, "commit", "-qam", name)
        yield repo


def bench(repo: Path, head: str, device: str) -> dict:
    with tempfile.TemporaryDirectory() as workspace:
        words = ["--base", f"{head}^", "--head", head, "--repo", repo, "--device", device, "--workspace", workspace]
        command = [sys.executable, "-m", "liger_perf_runners", "bench", *words, "--json"]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)


def main() -> int:
    parser = common.parser(__doc__, "Commits or broken changes")
    parser.add_argument("--clone", type=Path, required=True, help="A git clone of Liger.")
    parser.add_argument("--again", action="store_true", help="Also run those that have a row.")
    arguments = parser.parse_args()
    results = common.Results(arguments.out / f"history_{arguments.device}.json")
    recent = git(arguments.clone, "log", f"-{RECENT}", "--format=%H", LAST, "--", "src").split()
    groups = {"known": [*BROKEN, *KNOWN], "recent": [commit[:8] for commit in recent]}
    for name in (each for given in arguments.names or groups for each in groups.get(given, [given])):
        if name in results.rows and not arguments.again:
            continue
        started, expected = time.monotonic(), BROKEN[name][-1] if name in BROKEN else KNOWN.get(name)
        if name in BROKEN:
            with broken(name, common.checkout(arguments)) as repo:
                result = bench(repo, "HEAD", arguments.device)
        else:
            result = bench(arguments.clone, name, arguments.device)
        report = arguments.out / f"history_{arguments.device}" / f"{name}.md"
        report.parent.mkdir(parents=True, exist_ok=True)
        report.write_text(message := result.get("message") or result["error"])
        row = {"verdict": result.get("verdict"), "says": message.partition("\n")[0][:300]}
        row["judged"] = {each["kernel"]: each["verdict"] for each in result.get("kernels", [])}
        row["holds"] = row["verdict"] in expected if expected else "error" not in result
        kernels = {each for each in row["judged"] if not each.endswith(".py")}
        row["holds"] &= kernels == KERNELS.get(name, kernels)
        results.add(name, row | {"seconds": round(time.monotonic() - started)})
    return results.exit_status


if __name__ == "__main__":
    sys.exit(main())
