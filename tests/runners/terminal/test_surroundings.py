"""Folders, patches and locales as people have them."""

import difflib
import os
import subprocess
import sys

import pytest

from liger_perf_runners.lab.checkout import fingerprint, make_scratch_copy
from liger_perf_runners.terminal.variant_files import read_against
from liger_perf_runners.terminal.workspace import claimed, empty_workspace
from liger_perf_workflows.record import Refusal

MAIN, OLD, NEW = "src/liger_kernel/ops/gain.py", "def f():\n    return 1\n", "def f():\n    return 2\n"


@pytest.mark.parametrize("file", ["records/2026.txt", "model_original.py"])
def test_a_folder_that_is_no_jobs_is_never_moved(tmp_path, file):
    (path := tmp_path / "clone" / file).parent.mkdir(parents=True)
    path.touch()
    with pytest.raises(Refusal, match="not a job's"):
        empty_workspace(tmp_path / "clone")
    assert path.exists()


def test_two_jobs_never_share_a_workspace(tmp_path, cache):
    with claimed(tmp_path), pytest.raises(Refusal, match="Another job"), claimed(tmp_path / "a/.."):
        pass
    with claimed(tmp_path):
        pass


@pytest.mark.parametrize("names", [("old.py", "new.py"), (f'"a/my clone/{MAIN}"', f'"b/my clone/{MAIN}"')])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_patch_applies_whatever_it_calls_the_file_and_however_lines_end(tmp_path, names, ending):
    (file := tmp_path / "a.patch").write_text(
        "".join(difflib.unified_diff(OLD.splitlines(True), NEW.splitlines(True), *names))
    )
    assert read_against(file, {MAIN: OLD.replace("\n", ending)}).sources == {MAIN: NEW.replace("\n", ending)}


def test_a_rename_is_never_ignored(tmp_path):
    edit = "".join(difflib.unified_diff(OLD.splitlines(True), NEW.splitlines(True), f"a/{MAIN}", f"b/{MAIN}"))
    (file := tmp_path / "a.patch").write_text(
        f"diff --git a/x b/y\nsimilarity index 100%\nrename from x\nrename to y\n{edit}"
    )
    with pytest.raises(Refusal, match="renames or copies `x`"):
        read_against(file, {MAIN: OLD})


def test_a_dangling_link_does_no_harm(toy, tmp_path):
    (toy / "src/liger_kernel/gone.py").symlink_to("nowhere.py")
    make_scratch_copy(toy, tmp_path / "copy", tmp_path / "site")
    assert fingerprint(tmp_path / "copy") and not (tmp_path / "copy/src/liger_kernel/gone.py").is_symlink()


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_output_survives_an_ascii_terminal(tmp_path, flags):
    environment = os.environ | {"PYTHONIOENCODING": "ascii", "LIGER_PERF_REGISTRY": str(tmp_path / "größe")}
    (tmp_path / "größe/a").mkdir(parents=True)
    (tmp_path / "größe/a/entry.json").touch()
    done = subprocess.run(
        [sys.executable, "-m", "liger_perf_runners", "registry", "list", *flags], env=environment, capture_output=True
    )
    assert (done.returncode, b"Traceback" in done.stderr, b"is left out" in b" ".join(done.stdout.split())) == (
        1,
        False,
        True,
    )
