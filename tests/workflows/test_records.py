import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from liger_perf_workflows.lab.machine import Ceilings
from liger_perf_workflows.patch import FileChange, Patch
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.text import markdown
from liger_perf_workflows.workspace import Workspace


@pytest.mark.parametrize(("before", "after"), [("a\nb\n", "a\nc\nb\n"), ("a\nb", "a\nc"), ("a\x0cb\r\n", "a\x0cc\r\n")])
def test_git_applies_a_patchs_diff(tmp_path, before, after):
    (tmp_path / "file.py").write_bytes(before.encode())
    diff = Patch(files={"file.py": FileChange(before=before, after=after)}).diff
    subprocess.run(["git", "apply", "--whitespace=nowarn", "-"], input=diff.encode(), cwd=tmp_path, check=True)
    assert (tmp_path / "file.py").read_bytes() == after.encode()


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.text(alphabet="a1 \n`*_[]()<>|#@!\\&;~-=.:/"))
def test_outside_text_never_becomes_markup_or_another_cell(outside):
    tokens = (
        MarkdownIt("commonmark").enable("table").parse(markdown.table(["a", "b"], [[markdown.text(outside), "end"]]))
    )
    cell, last = [token for token in tokens if token.type == "inline"][2:]
    assert {child.type for child in cell.children} <= {"text", "code_inline"}
    assert last.content == "end"


def test_a_workspace_of_a_newer_format_is_refused(tmp_path):
    workspace = Workspace(tmp_path)
    workspace.save("ceilings", Ceilings(bytes_per_us=1, operations_per_us=2))
    assert workspace.load("ceilings", Ceilings).operations_per_us == 2
    workspace.write("records/format.json", '{"version": 2}')
    with pytest.raises(Refusal, match="has format 2"):
        workspace.load("ceilings", Ceilings)
