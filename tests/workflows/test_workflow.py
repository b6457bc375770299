from dataclasses import replace

import pytest

from liger_perf_workflows.catalog import WORKFLOWS
from liger_perf_workflows.judging.static_checks import objection_to
from liger_perf_workflows.patch import FileChange, Patch


def adding(path, text=""):
    return Patch(files={path: FileChange(before=None, after=text)})


@pytest.mark.parametrize(
    "path", [".github/workflows/ci.yml", ".GitHub/x", "a/../.github/x", "../x", "/etc/x", "./x", "a/.git/config", ""]
)
def test_no_workflow_may_change_the_automation_or_leave_the_checkout(path):
    lenient = replace(WORKFLOWS["optimize"], may_change=lambda request, path: True)
    assert lenient.foreign_files(None, adding(path)) == [path]
    assert lenient.foreign_files(None, adding("docs/.github.md")) == []


def test_a_workflow_that_opens_no_pull_request_may_change_nothing():
    request, patch = WORKFLOWS["profile"].parse(["gain"], {}), adding("src/liger_kernel/ops/gain.py")
    assert [bool(WORKFLOWS[name].foreign_files(request, patch)) for name in ("profile", "optimize")] == [True, False]


def test_an_empty_file_is_part_of_what_is_approved():
    assert len({adding("a.py").digest, adding("b.py").digest, Patch(files={}).digest}) == 3


@pytest.mark.parametrize(
    ("path", "objects_to"),
    [
        ("src/liger_kernel/ops/new.py", ["import os", "not python"]),
        ("src/liger_kernel/transformers/new.py", ["not python"]),
        ("test/test_new.py", ["not python"]),
        ("benchmark/scripts/new.py", ["not python"]),
        ("README.md", []),
    ],
)
def test_a_files_role_decides_its_static_checks(path, objects_to):
    texts = {"import os": "import os\n", "not python": "A sentence, at that.\n"}
    assert [name for name, text in texts.items() if objection_to(adding(path, text), set())] == objects_to
