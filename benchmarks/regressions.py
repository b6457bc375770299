"""Checks `bench`, `check` and `compare` on a git repository made from Liger's releases.

    python -m benchmarks.regressions [NAME...] [--device cpu]

Each row says whether its claim holds. A dry run makes the same calls, but times nothing, so there `holds`
only says that the releases could be recorded and compared.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import Results, parser
from liger_perf_runners.checkout import NEEDED
from liger_perf_workflows.patch import kernel_file
from liger_perf_workflows.releases import release
from liger_perf_workflows.request import Device

ONE_KERNEL_SECONDS = 120
COMMITS, PLANTED_AT = 16, 10
# Edits to 0.8.7. Forward moves three tensors, so copying a seventh of one adds about a tenth to its traffic.
KERNEL, RETURN = "geglu", "    return a, b, c.view(*ori_shape)\n"
SLOWER = f"    c[: max(n_rows // 7, 1)].clone()\n{RETURN}"
WRONG = f"    c[-1] = 0\n{RETURN}"


class Suite:
    def __init__(self, folder: Path, releases: Path | None, device: Device, out: Path, runs: int) -> None:
        self._repo, self._releases, self._device, self._out, self._runs = folder, releases, device, out, runs
        self._dry, self._tagged = device is Device.CPU, set()
        self._git("init", "-q")

    def layer_norm(self) -> dict:
        result = self._bench("layer_norm", *self._tags("0.6.0", "0.6.3"))
        backward = {cell["shape"]: cell["finding"] for cell in _cells(result) if _is(cell, "backward", compiled=False)}
        found = backward.get("4096×4096 float32"), backward.get("4096×16384 float32")
        return self._row(result, found == ("worse", "better") and result["verdict"] == "slower", backward=backward)

    def layer_norm_mended(self) -> dict:
        result = self._bench("layer_norm", *self._tags("0.6.3", "0.6.4"))
        backward = {cell["shape"]: cell["finding"] for cell in _cells(result) if _is(cell, "backward", compiled=False)}
        return self._row(result, backward.get("4096×4096 float32") == "better", backward=backward)

    def swiglu(self) -> dict:
        # The script's batch is 4, which makes 8192 rows.
        result = self._bench("swiglu", *self._tags("0.7.0", "0.8.1"), "rows=2048", "intermediate_size=3072")
        worse = [cell for cell in _cells(result) if cell["finding"] == "worse"]
        holds = any(_is(cell, "forward", compiled=True) for cell in worse) and all(cell["compiled"] for cell in worse)
        return self._row(result, holds and result["verdict"] == "slower")

    def planted(self) -> dict:
        state = self._repo / ".git/watch.json"
        self._start_at("0.8.7")

        def check(*flags: str) -> tuple[dict, list[tuple[str, str]]]:
            result = self._run("planted", "check", KERNEL, "--state", str(state), *flags)
            return result, [(each["culprit"], each["status"]) for each in result.get("regressions", [])]

        seen = [check()[1]]
        # Each changes the kernel's code, so that bisection has to measure.
        commits = [self._edit(SLOWER if n == PLANTED_AT else RETURN, f"_STEP_{n} = {n}\n") for n in range(COMMITS)]
        result, first = check()
        seen += [first, check("--force")[1]]
        self._edit(RETURN, old=SLOWER)
        seen.append(check()[1])
        wanted = [[], *([(commits[PLANTED_AT], status)] for status in ("new", "still slower", "recovered"))]
        found = [each["bisection"]["cell"] for each in result.get("regressions", [])]
        return self._row(result, seen == wanted, seen=seen, followed=found)

    def comments(self) -> dict:
        self._start_at("0.8.7")
        head = self._edit(f"    # Nothing but a comment.\n{RETURN}")
        results = [self._bench(None, "0.8.7", head, "--force") for _ in range(self._runs)]
        verdicts, slowest = [each.get("verdict") for each in results], max(each["seconds"] for each in results)
        holds = set(verdicts) == {"fine"} and all(map(_cells, results)) and slowest < ONE_KERNEL_SECONDS
        return self._row(results[-1], holds, verdicts=verdicts, runs=len(results), slowest_seconds=slowest)

    def wrong(self) -> dict:
        self._start_at("0.8.7")
        result = self._bench(None, "0.8.7", self._edit(WRONG))
        holds = result.get("verdict") == "wrong" and "faster" not in result["message"]
        return self._row(result, holds) | {"holds": holds}

    def compare(self) -> dict:
        self._start_at("0.8.7")
        result = self._run("compare", "compare", "jsd", "--model", "llama_3_8b", "--sweep-mode", "token_length")
        sizes = result.get("sizes", [])
        timed = bool(sizes) and all({"liger", "pytorch", "torch_compile"} <= set(each["figures"]) for each in sizes)
        holds = timed and (Path(result["workspace"]) / "plots/compare.png").is_file()
        row = self._row(result, holds, ran=sorted({name for each in sizes for name in each["right"]}))
        return row | ({"holds": "pytorch" in row["ran"]} if self._dry else {})

    def _row(self, result: dict, holds: bool, **more: object) -> dict:
        shown = {key: result.get(key) for key in ("verdict", "error", "seconds", "machine")}
        compared = bool(_cells(result) or result.get("cells")) and result.get("verdict") in ("fine", "slower")
        headline = result.get("message", "").partition("\n")[0]
        return {"holds": compared if self._dry else holds, "headline": headline, **shown, **more}

    def _bench(self, kernel: str | None, base: str, head: str, *words: str) -> dict:
        words = (*filter(None, [kernel]), *words, "--base", base, "--head", head, "--no-tests")
        return self._run(f"bench-{kernel or KERNEL}", "bench", *words)

    def _run(self, name: str, *words: str) -> dict:
        flags = ["--repo", str(self._repo), "--device", self._device, "--json", "--workspace", str(self._out / name)]
        start = time.monotonic()
        ended = subprocess.run([sys.executable, "-m", "liger_perf_runners", *words, *flags], capture_output=True)
        result = json.loads(ended.stdout or "{}") or {"error": ended.stderr.decode()[-2000:]}
        return result | {"seconds": round(time.monotonic() - start, 1)}

    def _tags(self, *versions: str) -> Iterator[str]:
        """Each release becomes a commit on top of the one before, the first time that it is asked for."""
        for before, version in zip((None, *versions), versions, strict=False):
            tag = f"{version}-after-{before}" if before else version
            if tag not in self._tagged:
                if before:
                    self._git("checkout", "-q", "--detach", before)
                self._commit_release(version)
                self._git("tag", tag)
                self._tagged.add(tag)
            yield tag

    def _start_at(self, version: str) -> None:
        self._git("checkout", "-q", "--detach", *self._tags(version))

    def _commit_release(self, version: str) -> None:
        source = self._releases / f"liger-{version}" if self._releases else release(version)
        self._git("rm", "-rqf", "--ignore-unmatch", ".")
        unused = shutil.ignore_patterns("__pycache__", "*.egg-info", "resources", "convergence")
        for name in (name for name in NEEDED if (source / name).exists()):
            if (source / name).is_dir():
                shutil.copytree(source / name, self._repo / name, ignore=unused, copy_function=shutil.copyfile)
            else:
                shutil.copyfile(source / name, self._repo / name)
        self._commit(f"Liger-Kernel {version}")

    def _edit(self, new: str, appended: str = "", old: str = RETURN) -> str:
        file = self._repo / kernel_file(KERNEL)
        text = file.read_text()
        assert old in text
        file.write_text(text.replace(old, new) + appended)
        return self._commit("A change")

    def _commit(self, message: str) -> str:
        self._git("add", "-A")
        self._git("-c", "user.name=liger-perf", "-c", "user.email=liger-perf@example.com", "commit", "-qm", message)
        return self._git("rev-parse", "HEAD")

    def _git(self, *words: str) -> str:
        return subprocess.check_output(["git", "-C", str(self._repo), *words], text=True).strip()


def _cells(result: dict) -> list[dict]:
    return [cell for kernel in result.get("kernels", []) for cell in kernel["cells"]]


def _is(cell: dict, metric: str, compiled: bool) -> bool:
    return (cell["metric"], cell["compiled"]) == (metric, compiled)


NAMES = ("layer_norm", "layer_norm_mended", "swiglu", "wrong", "compare", "planted", "comments")


def main() -> int:
    flags = parser(__doc__, ", ".join(NAMES))
    flags.add_argument("--releases", type=Path, help="A folder that holds liger-VERSION. Default: download them.")
    flags.add_argument("--runs", type=int, default=20, help="How often the change to comments is judged.")
    arguments = flags.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        flags.error(f"no such row: {', '.join(sorted(unknown))}")
    if arguments.repo or arguments.runs < 1:
        flags.error("it builds its own repository, from --releases, and needs at least one run")
    name = "regressions" + "-dry" * (arguments.device is Device.CPU)
    out = arguments.out.absolute()
    results = Results(out / f"{name}.json")
    with tempfile.TemporaryDirectory() as folder:
        suite = Suite(Path(folder), arguments.releases, arguments.device, out / name, arguments.runs)
        for row in arguments.names or NAMES:
            results.add(row, getattr(suite, row)())
    return results.exit_status


if __name__ == "__main__":
    sys.exit(main())
