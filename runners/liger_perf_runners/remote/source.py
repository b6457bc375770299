"""The repository at one of a job's commits, fetched through the bot and kept in the runner's cache."""

import os
import re
import shutil
import tarfile
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from liger_perf_runners.remote.bot_client import BotClient
from liger_perf_workflows import wire
from liger_perf_workflows.liger.releases import cache_folder
from liger_perf_workflows.record import Refusal

_MOST_FILES = 100_000
_KEEP_SECONDS = 7 * 24 * 3600


def fetch_source(bot: BotClient, commit: str) -> Path:
    if not re.fullmatch(wire.COMMIT, commit):
        raise Refusal(f"`{commit[:80]}` isn't a commit's whole hash.")
    folder = cache_folder() / "sources" / commit
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            tarball = Path(scratch) / "source.tar.gz"
            tarball.write_bytes(bot.call("GET", f"{wire.SOURCE}?commit={commit}"))
            try:
                unpack_source(tarball, Path(scratch) / "tree").rename(folder)
            except OSError:
                if not folder.is_dir():  # Otherwise another runner got there first.
                    raise
    os.utime(folder)
    for other in folder.parent.iterdir():
        with suppress(OSError):
            if other.stat().st_mtime + _KEEP_SECONDS < time.time():
                shutil.rmtree(other)
    return folder


def unpack_source(tarball: Path, tree: Path) -> Path:
    """Returns the one folder that GitHub wraps a repository in. A fork's author chose what is inside."""
    try:
        with tarfile.open(tarball) as packed:
            size = 0
            for number, member in enumerate(packed):
                size += member.size
                if size > wire.LARGEST_SOURCE or number == _MOST_FILES:
                    limits = f"{wire.LARGEST_SOURCE // 2**30} GB or {_MOST_FILES:,} files"
                    raise Refusal(f"The repository is larger than {limits}.")
                # Links are made last, so that nothing is ever written through one.
                if member.isfile() or member.isdir():
                    packed.extract(member, tree, filter="data")
            links = {member.name: member.linkname for member in packed if member.issym()}
    except (tarfile.TarError, EOFError) as error:
        raise Refusal(f"The repository's archive can't be unpacked: {error}") from error
    tops = list(tree.iterdir()) if tree.is_dir() else []
    if len(tops) != 1 or not tops[0].is_dir():
        raise Refusal("The repository's archive doesn't hold exactly one folder.")
    _link(tops[0].resolve(), links)
    return tops[0]


def _link(top: Path, links: dict[str, str]) -> None:
    """Only to the archive's own files and folders, never to another link."""
    targets = {}
    for name, written in links.items():
        path = Path(os.path.normpath(top.parent / name))
        targets[path] = Path(os.path.normpath(path.parent / written))
        if not (path.parent.is_relative_to(top) and targets[path].is_relative_to(top)):
            raise Refusal(f"The repository's link `{name.partition('/')[2][:200]}` points outside it.")
    sound = {path: target for path, target in targets.items() if target.exists() and path.parent.is_dir()}
    for path, target in sound.items():
        if not path.exists():
            path.symlink_to(os.path.relpath(target, path.parent))
