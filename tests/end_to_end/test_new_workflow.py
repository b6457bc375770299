"""A workflow costs its package and its entry in the catalog. They are added to a copy of the product."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import liger_perf_workflows

WISHES = "Cover ( the ) rest\n"
EXPECTED = {
    "test/Edges/README.md": WISHES,
    "test/Edges/__init__.py": "",
    "test/Edges/test_0.py": "def test_it():\n    pass\n",
    "test/Edges/test_1.py": "def test_it():\n    pass\n",
}
THREAD = """
import json, os, pathlib, sys
from liger_perf_bot.stand_in import harness
from liger_perf_workflows.request import Device

environment = {name: os.environ[name] for name in ("PYTHONPATH", "LIGER_PERF_CACHE")}
with harness(pathlib.Path(sys.argv[1]), Device.CPU, environment, timeout=300) as stand_in:
    thread = stand_in.thread().comment("/liger-perf stubs Edges copies=2")
    thread.wait_for_checkpoint().react("+1")
    thread.wait_for_end()
    (pull,) = thread.pull_requests
    contents = {path: stand_in.github.git.read(path, pull.branch) for path in sys.argv[2:]}
    print(json.dumps({path: each if each is None else each.decode() for path, each in contents.items()}))
"""


@pytest.fixture
def python(toy, tmp_path, cache):
    package = shutil.copytree(Path(liger_perf_workflows.__file__).parent, tmp_path / "site/liger_perf_workflows")
    shutil.copytree(Path(__file__).with_name("stubs"), package / "stubs")
    entry = "from liger_perf_workflows.stubs.workflow import STUBS\n"
    catalog = (package / "catalog.py").read_text().replace("    CHECK,\n", "    CHECK,\n    STUBS,\n")
    (package / "catalog.py").write_text(entry + catalog)
    (toy / "test/Edges.todo").write_text(WISHES)
    place = {"env": os.environ | {"PYTHONPATH": str(package.parent)}, "cwd": tmp_path}
    return lambda *words: subprocess.run([sys.executable, *words], capture_output=True, text=True, **place)


def test_from_a_comment(python, toy):
    done = python("-c", THREAD, toy, *EXPECTED, "test/Edges.todo")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == EXPECTED | {"test/Edges.todo": None}


def test_from_the_terminal(python, toy, tmp_path):
    untouched = shutil.copytree(toy, tmp_path / "untouched")
    words = ["-m", "liger_perf_runners", "stubs", "--repo", toy, "--device", "cpu", "--json", "--yes", "--apply"]
    assert "nothing to do on `Other`" in json.loads(python(*words, "Other").stdout)["error"]
    result = json.loads(python(*words, "Edges", "copies=2").stdout)
    assert (result["subject"], result["status"], list(result["messages"])) == ("Edges", "done", ["draft", "offer"])
    subprocess.run(["git", "apply", f"{result['workspace']}/Edges_v1.patch"], cwd=untouched, check=True)
    for checkout in (toy, untouched):
        assert {path: (checkout / path).read_text() for path in EXPECTED} == EXPECTED
        assert not (checkout / "test/Edges.todo").exists()
