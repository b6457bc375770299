"""A workspace as a tar archive. Whoever packed it isn't trusted."""

import io
import tarfile
from pathlib import Path

from liger_perf_workflows.record import Refusal

MOST_FILES = 5000
# The archive isn't compressed, so this also bounds what it unpacks to.
MOST_BYTES = 128 * 2**20
LONGEST_PATH = 240

EMPTY = bytes(tarfile.RECORDSIZE)


def pack(folder: Path) -> bytes:
    """Leaves out links, and hidden files, which are caches and half-written drafts."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path in sorted(folder.rglob("*")):
            name = path.relative_to(folder)
            if path.is_symlink() or not path.is_file() or any(part.startswith(".") for part in name.parts):
                continue
            member = tarfile.TarInfo(name.as_posix())
            member.size = path.stat().st_size
            _check_size(buffer.tell() + member.size)
            with path.open("rb") as content:
                archive.addfile(member, content)
    _check_size(buffer.tell())
    return buffer.getvalue()


def unpack(packed: bytes, folder: Path) -> None:
    """Writes nothing unless the whole archive is acceptable."""
    files = read(packed)
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def read(packed: bytes) -> dict[str, bytes]:
    _check_size(len(packed))
    files: dict[str, bytes] = {}
    try:
        with tarfile.open(fileobj=io.BytesIO(packed), mode="r:") as archive:
            for number, member in enumerate(archive):
                if number == MOST_FILES:
                    raise Refusal(f"The workspace holds more than {MOST_FILES} files.")
                _check_member(member)
                content = archive.extractfile(member)
                assert content is not None
                files[member.name] = content.read()
    except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
        raise Refusal("The workspace's archive is damaged.") from error
    if any(parent.as_posix() in files for name in files for parent in Path(name).parents):
        raise Refusal("The workspace's archive uses one name for a file and a folder.")
    return files


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise Refusal(f"The workspace is larger than {MOST_BYTES // 2**20} MB.")


def _check_member(member: tarfile.TarInfo) -> None:
    name = member.name
    if not member.isfile() or member.issparse():
        raise Refusal(f"The workspace's entry {name[:80]!r} isn't a plain file.")
    safe = name.isprintable() and "\\" not in name and not {"", ".", ".."} & set(name.split("/"))
    if not safe or len(name.encode()) > LONGEST_PATH:
        raise Refusal(f"The workspace's entry {name[:80]!r} doesn't have a short, relative path.")
