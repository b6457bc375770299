import io
import tarfile

import pytest

from liger_perf_runners.remote.source import unpack_source
from liger_perf_workflows import archive
from liger_perf_workflows.record import Refusal


def tar(*names, kind=tarfile.REGTYPE, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as packed:
        for name in names:
            member = tarfile.TarInfo(name)
            member.type = kind
            packed.addfile(member)
    return buffer.getvalue()


def test_only_plain_visible_files_travel(tmp_path):
    (tmp_path / "records").mkdir()
    (tmp_path / "records/a.json").write_text("{}")
    (tmp_path / ".b.part").write_text("half")
    (tmp_path / "link").symlink_to(tmp_path / "records/a.json")
    assert archive.read(archive.pack(tmp_path)) == {"records/a.json": b"{}"}


@pytest.mark.parametrize(
    ("packed", "cause"),
    [
        (tar("fine", "../outside"), "relative path"),
        (tar("/absolute"), "relative path"),
        (tar("long" * 100), "relative path"),
        (tar("link", kind=tarfile.SYMTYPE), "plain file"),
        (tar("both", "both/file"), "a file and a folder"),
        (tar("compressed", mode="w:gz"), "damaged"),
        (tar(*map(str, range(archive.MOST_FILES + 1))), "more than 5000 files"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unsafe_archive_writes_nothing(tmp_path, packed, cause):
    with pytest.raises(Refusal, match=cause):
        archive.unpack(packed, tmp_path / "workspace")
    assert not list(tmp_path.iterdir())


def test_an_oversized_workspace_is_refused(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(archive.MOST_BYTES + 1)
    with pytest.raises(Refusal, match="larger than 128 MB"):
        archive.pack(tmp_path)


def source(folder, *members):
    """Each member is a name, then a link's target or a file's size."""
    with (folder / "source.tar").open("wb") as file:
        for name, detail in members:
            member = tarfile.TarInfo(name)
            if isinstance(detail, str):
                member.type, member.linkname = tarfile.SYMTYPE, detail
            else:
                member.size = detail
            file.write(member.tobuf())
        file.write(archive.EMPTY)
    return unpack_source(folder / "source.tar", folder / "tree")


def test_a_repositorys_own_links_are_kept(tmp_path):
    top = source(tmp_path, ("top/docs/link", "../README"), ("top/docs/page", 0), ("top/README", 0))
    assert (top / "docs/link").resolve() == (top / "README").resolve()


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ([("top/a", 0), ("top/link", "../../outside")], "link `link` points outside it"),
        ([("top/a", 0), ("top/link", "/absolute")], "link `link` points outside it"),
        ([("top/../../outside", 0)], "can't be unpacked"),
        ([("top/huge", 3 * 2**30)], "larger than 2 GB"),
        ([("one/a", 0), ("two/a", 0)], "exactly one folder"),
    ],
)
def test_an_unsafe_repository_is_refused(tmp_path, members, cause):
    with pytest.raises(Refusal, match=cause):
        source(tmp_path, *members)
    assert {path.name for path in tmp_path.iterdir()} <= {"source.tar", "tree"}
