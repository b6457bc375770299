"""Each replica's cache of source archives, which runners fetch and `bench` reads."""

import hashlib
import os
import tarfile
import tempfile
import threading
import zlib
from pathlib import Path

from liger_perf_bot.context import Bot
from liger_perf_bot.messages import failures
from liger_perf_bot.store import leases
from liger_perf_bot.store.tables import Installed
from liger_perf_workflows import wire
from liger_perf_workflows.liger.affected_kernels import Sources, is_source
from liger_perf_workflows.record import Refusal

# Several times what Liger has.
_LARGEST_FILE, _MOST_TEXT = 2**19, 16 * 2**20
_MOST_MEMBERS, _MOST_UNPACKED = 20_000, 2**29
_PLACING = threading.Lock()


def archive_of(bot: Bot, place: Installed, commit: str) -> Path:
    path = bot.settings.data_folder / "sources" / f"{commit}.tar.gz"
    # Its age decides when it is pruned. `touch` would leave an empty archive if that has just happened.
    try:
        os.utime(path)
    except FileNotFoundError:
        _download(bot, place, commit, path)
    return path


def _download(bot: Bot, place: Installed, commit: str, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch) / "draft"
        with draft.open("wb") as file:
            for chunk in bot.repo(place).tarball(commit):
                leases.keep_held()
                file.write(chunk)
                if file.tell() > wire.LARGEST_SOURCE:
                    raise Refusal(failures.archive_too_large(wire.LARGEST_SOURCE))
        # A runner may be reading the one that came first, and GitHub's archives of a commit can differ in size.
        with _PLACING:
            if not path.exists():
                draft.replace(path)


def under_src(archive: Path) -> Sources | None:
    """The package's code, and a hash of each other file. None if anything is odd, which is left to a runner."""
    sources: dict[str, str] = {}
    text = unpacked = 0
    try:
        with tarfile.open(archive, "r|gz") as packed:
            for number, member in enumerate(packed):
                path, unpacked = member.name.partition("/")[2], unpacked + member.size
                if number > _MOST_MEMBERS or unpacked > _MOST_UNPACKED:
                    return None
                if path.partition("/")[0] == "src" and not (member.isfile() or member.isdir()):
                    return None
                if is_source(path) and (file := packed.extractfile(member)):
                    if member.size > _LARGEST_FILE or (text := text + member.size) > _MOST_TEXT:
                        return None
                    sources[path] = file.read().decode()
                elif path.startswith("src/") and (file := packed.extractfile(member)):
                    sources[path] = hashlib.sha256(file.read()).hexdigest()
    except (tarfile.TarError, zlib.error, EOFError, UnicodeDecodeError):
        return None
    return sources
