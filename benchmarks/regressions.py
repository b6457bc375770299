"""Checks `bench`, `bisect`, `check` and `compare` on a git repository made from Liger's releases.

    python -m benchmarks.regressions [NAME...] [--device cpu]

Each row says whether its claim holds. `planted`, `comments` and the wrong kernels go through the bot and the stand-in
for GitHub, and the others through the terminal. A dry run makes the same calls, but times nothing: it plants more
memory in place of a slowdown, and of two releases it only says that they could be recorded and compared.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from benchmarks.common import Results, parser
from liger_perf_bot.config.repository import FILE
from liger_perf_bot.stand_in import Harness, Thread, harness
from liger_perf_runners.lab.checkout import NEEDED
from liger_perf_workflows.liger.paths import kernel_file
from liger_perf_workflows.liger.releases import release
from liger_perf_workflows.regressions.records import Bench
from liger_perf_workflows.request import Device

ONE_KERNEL_SECONDS = 120
COMMITS, PLANTED_AT = 16, 10
# Edits to 0.8.7. Forward moves three tensors, so copying a seventh of one adds about a tenth to its traffic.
KERNEL, RETURN = "geglu", "    return a, b, c.view(*ori_shape)\n"
SLOWER = f"    c[: max(n_rows // 7, 1)].clone()\n{RETURN}"
# A dry run sees memory alone.
LARGER = "    return a.clone(), b, c.view(*ori_shape)\n"
WRONG = f"    c[-1] = 0\n{RETURN}"
# Wrong, and with an eighth less to do.
ALL_ROWS, MOST_ROWS = "forward_kernel[(n_rows,)]", "forward_kernel[(max(n_rows * 7 // 8, 1),)]"
# Where swiglu 0.8.1 is slower. The script's batch is 4, which makes 8192 rows.
SWIGLU_SHAPE = ("rows=2048", "intermediate_size=3072")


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
        result = self._bench("layer_norm", *self._tags("0.6.3", "0.6.4"), row="layer_norm_mended")
        backward = {cell["shape"]: cell["finding"] for cell in _cells(result) if _is(cell, "backward", compiled=False)}
        return self._row(result, backward.get("4096×4096 float32") == "better", backward=backward)

    def swiglu(self) -> dict:
        result = self._bench("swiglu", *self._tags("0.7.0", "0.8.1"), *SWIGLU_SHAPE)
        worse = [cell for cell in _cells(result) if cell["finding"] == "worse"]
        holds = any(_is(cell, "forward", compiled=True) for cell in worse) and all(cell["compiled"] for cell in worse)
        return self._row(result, holds and result["verdict"] == "slower")

    def bisect(self) -> dict:
        good, *_, slower = self._tags("0.6.3", "0.6.4", "0.7.0", "0.8.1")
        # One more commit, so that naming the bad end is a wrong answer.
        self._git("checkout", "-q", "--detach", slower)
        bad = self._commit("A later commit")
        result = self._run("bisect", "bisect", "swiglu", f"good={good}", f"bad={bad}", *SWIGLU_SHAPE)
        named = self._git("log", "-1", "--format=%s", culprit) if (culprit := result.get("culprit")) else None
        row = self._row(result, culprit == self._git("rev-parse", slower), culprit=named)
        return row | ({"holds": bool(result.get("cells"))} if self._dry else {})

    def planted(self) -> dict:
        """Four nights: the baseline, the 16 commits, no change, and the revert."""
        with self._bot() as stand_in:
            stand_in.push({FILE: f'schedule: {{cron: "0 3 * * *", kernels: [{KERNEL}]}}'})
            nights, issues, records = [], stand_in.github.issues, []

            def night() -> None:
                stand_in.wait_for_checks()
                stand_in.calendar.advance(days=1)
                start = time.monotonic()
                (thread,) = stand_in.wait_for_checks()
                seen = [f"{issue.state}: {issue.title}" for issue in issues]
                nights.append({"seconds": round(time.monotonic() - start, 1), "issues": seen})
                records.append(self._keep(thread, f"planted-{len(nights)}", "check"))
                for issue in issues:
                    said = f"# {issue.title}\n\n{issue.text}\n{stand_in.thread(issue.number).transcript()}\n"
                    (self._out / f"planted-{len(nights)}/issue-{issue.number}.md").write_text(said)
                print("night", len(nights), json.dumps(nights[-1]), flush=True)

            night()
            planted = LARGER if self._dry else SLOWER
            # Each changes the kernel's code, so that bisection has to measure.
            steps = (
                _edited(stand_in, planted if n == PLANTED_AT else "", f"_STEP_{n} = {n}\n") for n in range(COMMITS)
            )
            title = f"[Perf] {KERNEL} regressed at {[stand_in.push(step) for step in steps][PLANTED_AT][:12]}"
            wanted = [[], [f"open: {title}"], [f"open: {title}"], [f"closed: {title}"]]
            for change in ({}, {}, _edited(stand_in, RETURN, old=planted)):
                # After a wrong night, the later ones would spend GPU time and show nothing.
                if nights[-1]["issues"] == wanted[len(nights) - 1]:
                    if change:
                        stand_in.push(change)
                    night()
            headline = issues[0].text.partition("\n")[0] if issues else ""
        found = [each["bisection"] for record in records for each in record.get("regressions", []) if each["bisection"]]
        return {
            "holds": [each["issues"] for each in nights] == wanted,
            "headline": re.sub(r"\]\(http[^)]*\)", "]", headline),
            "machine": records[0].get("machine"),
            "seconds": round(sum(each["seconds"] for each in nights), 1),
            "nights": nights,
            "followed": [each["cell"] for each in found],
        }

    def comments(self) -> Iterator[dict]:
        """The row after each run, so that a command that is stopped keeps the runs that it made."""
        results = []
        with self._bot() as stand_in:
            pull = stand_in.pull_request(_edited(stand_in, f"    # Nothing but a comment.\n{RETURN}"))
            for _ in range(self._runs):
                results.append(self._judge(pull, "comments", "force"))
                verdicts, slowest = [each["verdict"] for each in results], max(each["seconds"] for each in results)
                quiet = verdicts == ["fine"] * self._runs and all(map(_cells, results))
                holds = quiet and (self._dry or slowest < ONE_KERNEL_SECONDS)
                row = self._row(results[-1], holds, verdicts=verdicts, runs=len(results), slowest_seconds=slowest)
                yield row | {"holds": holds}

    def wrong(self) -> dict:
        return self._wrong("wrong", RETURN, WRONG)

    def wrong_and_fast(self) -> dict:
        return self._wrong("wrong_and_fast", ALL_ROWS, MOST_ROWS)

    def _wrong(self, name: str, old: str, new: str) -> dict:
        with self._bot() as stand_in:
            result = self._judge(stand_in.pull_request(_edited(stand_in, new, old=old)), name)
        holds = (result["verdict"], result["conclusion"]) == ("wrong", "failure") and "faster" not in result["message"]
        return self._row(result, holds, conclusion=result["conclusion"]) | {"holds": holds}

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

    def _bot(self) -> AbstractContextManager[Harness]:
        self._start_at("0.8.7")
        return harness(self._repo, self._device, {"LIGER_PERF_VERBOSE": "1"}, most_attempts=1)

    def _judge(self, pull: Thread, name: str, words: str = "") -> dict:
        start = time.monotonic()
        pull.comment(f"/liger-perf bench no-tests {words}").wait_for_end()
        seen = {"seconds": round(time.monotonic() - start, 1), "conclusion": pull.check_runs[-1].conclusion}
        record = self._keep(pull, name, "bench")
        verdict = Bench.model_validate(record).verdict if record else None
        print(name, verdict, json.dumps(seen), flush=True)
        return record | seen | {"verdict": verdict, "message": pull.last_answer}

    def _keep(self, thread: Thread, name: str, workflow: str) -> dict:
        """Saves the job's workspace, thread and log. Returns its record, which a job that failed lacks."""
        shutil.rmtree(folder := self._out / name, ignore_errors=True)
        folder.mkdir(parents=True)
        if thread.job_if_any():
            shutil.copytree(thread.workspace, folder, dirs_exist_ok=True)
        for file, text in {"thread.md": thread.transcript(), "runner.log": thread.runner_log}.items():
            if text:
                (folder / file).write_text(text)
        record = folder / f"records/{workflow}.json"
        return json.loads(record.read_text()) if record.is_file() else {}

    def _bench(self, kernel: str, base: str, head: str, *words: str, row: str = "") -> dict:
        flags = ("--base", base, "--head", head, "--no-tests")
        return self._run(f"bench-{row or kernel}", "bench", kernel, *words, *flags)

    def _run(self, name: str, *words: str) -> dict:
        # The command would set an earlier run aside, among the results.
        shutil.rmtree(self._out / name, ignore_errors=True)
        flags = ["--repo", str(self._repo), "--device", self._device, "--json", "--workspace", str(self._out / name)]
        start = time.monotonic()
        ended = subprocess.run([sys.executable, "-m", "liger_perf_runners", *words, *flags], capture_output=True)
        result = json.loads(ended.stdout or "{}") or {"error": ended.stderr.decode()[-2000:]}
        return result | {"seconds": round(time.monotonic() - start, 1)}

    def _tags(self, *versions: str) -> Iterator[str]:
        """Each release becomes a commit on top of the one before, the first time that it is asked for."""
        before = None
        for version in versions:
            tag = f"{version}-after-{before}" if before else version
            if tag not in self._tagged:
                if before:
                    self._git("checkout", "-q", "--detach", before)
                self._commit_release(version)
                self._git("tag", tag)
                self._tagged.add(tag)
            yield tag
            before = tag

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

    def _commit(self, message: str) -> str:
        self._git("add", "-A")
        author = ("-c", "user.name=liger-perf", "-c", "user.email=liger-perf@example.com")
        # One row's head may be the next row's base.
        self._git(*author, "commit", "--allow-empty", "-qm", message)
        return self._git("rev-parse", "HEAD")

    def _git(self, *words: str) -> str:
        return subprocess.check_output(["git", "-C", str(self._repo), *words], text=True).strip()


def _edited(stand_in: Harness, new: str, appended: str = "", old: str = RETURN) -> dict[str, str]:
    text = stand_in.read(kernel_file(KERNEL)).decode()
    assert old in text or not new
    return {kernel_file(KERNEL): text.replace(old, new or old) + appended}


def _cells(result: dict) -> list[dict]:
    return [cell for kernel in result.get("kernels", []) for cell in kernel["cells"]]


def _is(cell: dict, metric: str, compiled: bool) -> bool:
    return (cell["metric"], cell["compiled"]) == (metric, compiled)


NAMES = (
    "layer_norm",
    "layer_norm_mended",
    "swiglu",
    "bisect",
    "wrong",
    "wrong_and_fast",
    "compare",
    "planted",
    "comments",
)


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
            so_far: dict = {}
            try:
                made = getattr(suite, row)()
                for so_far in [made] if isinstance(made, dict) else made:
                    results.add(row, so_far)
            except Exception as error:
                # The later rows should still get their turn on the GPU.
                traceback.print_exception(error)
                results.add(row, so_far | {"holds": False, "error": str(error)})
    return results.exit_status


if __name__ == "__main__":
    sys.exit(main())
