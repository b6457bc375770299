"""The pull request that a demo's comment is written on."""

from collections.abc import Sequence
from pathlib import Path

from liger_perf_bot.inbox.commands import Start, Steer
from liger_perf_bot.stand_in.world.git import Files
from liger_perf_workflows.liger.paths import Folder, locate
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.regressions.requests import BenchRequest, BisectRequest

_FOLDERS = ("src", "test", "benchmark")


def to_judge(commands: Sequence[Start | Steer], base: Path, head: Path | None) -> Files | None:
    """None if the comment belongs on an issue."""
    requests = [command.request for command in commands if isinstance(command, Start)]
    if any(isinstance(each, BisectRequest) for each in requests):
        raise Refusal(
            "The demo's repository has one commit, and nothing to bisect. Use `liger-perf bisect` on a clone."
        )
    if head:
        return _between(base, head)
    return next((_remarks(base, each.kernels) for each in requests if isinstance(each, BenchRequest)), None)


def _between(base: Path, head: Path) -> Files:
    before, after = _python_files(base), _python_files(head)
    if not after:
        raise Refusal(f"{head} isn't a Liger checkout: it has no Python file under `src`.")
    return {path: after.get(path) for path in sorted({*before, *after}) if before.get(path) != after.get(path)}


def _remarks(base: Path, kernels: Sequence[str]) -> Files:
    """Adds a comment to each kernel's file. The bot answers for one that doesn't exist."""
    if not kernels:
        raise Refusal("A demo of `bench` needs a change: name a kernel, or a second checkout with `--head`.")
    files, paths = _python_files(base), (locate(kernel, Folder(base)).main for kernel in kernels)
    return {path: f"{files[path]}# A remark.\n" for path in paths if path in files}


def _python_files(checkout: Path) -> dict[str, str]:
    paths = (path for folder in _FOLDERS for path in checkout.glob(f"{folder}/**/*.py") if path.is_file())
    return {path.relative_to(checkout).as_posix(): path.read_bytes().decode(errors="replace") for path in paths}
