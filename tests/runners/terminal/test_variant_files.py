import pytest

from liger_perf_runners.terminal.variant_files import read_variant
from liger_perf_workflows.record import Refusal
from tests.runners.edits import edit


@pytest.fixture
def patch(lab):
    return edit(lab, "num_warps = 4", "num_warps = 8")


def read(lab, folder, content):
    (file := folder / "variant").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_variant(file, "gain", lab)


@pytest.mark.parametrize("form", ["file", "diff"])
@pytest.mark.parametrize(
    "saved",
    [
        str,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.encode("utf-16"),
        str.rstrip,
        lambda text: "".join(f"\x1b[1;32m{line}\x1b[m\n" for line in text.splitlines()),
    ],
)
def test_a_variant_reads_the_same_however_it_was_saved(lab, tmp_path, patch, form, saved):
    text = patch.diff if form == "diff" else next(iter(patch.sources.values()))
    assert read(lab, tmp_path, saved(text)) == patch


def test_a_plain_diff_between_two_copies_applies(lab, tmp_path, patch):
    hunks = patch.diff.split("\n", 2)[2]
    assert read(lab, tmp_path, f"--- gain.py\t2026-01-01\n+++ mine.py\t2026-01-02\n{hunks}") == patch


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda _: "class Gain:\n    def forward(self): ...\n", "has none of its functions or classes"),
        (lambda diff: diff.replace("ops/gain.py", "utils.py"), "a variant may change only"),
        (lambda diff: diff.replace("-        num_warps = 4", "-        other = 1"), "doesn't apply to this checkout"),
        (lambda diff: " \n", "is empty"),
        (lambda diff: b"\x89PNG\xff", "is not UTF-8"),
        (lambda diff: "#" * 2**21, "limit of 1 MB"),
    ],
)
def test_a_file_that_is_no_variant_gets_its_cause(lab, tmp_path, patch, change, message):
    with pytest.raises(Refusal, match=message):
        read(lab, tmp_path, change(patch.diff))
