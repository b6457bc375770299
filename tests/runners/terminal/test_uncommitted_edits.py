import subprocess

import pytest

from liger_perf_runners.terminal.uncommitted_edits import checkout_without, edit_in_place
from liger_perf_workflows.liger.paths import kernel_file
from liger_perf_workflows.record import Refusal

KERNEL = kernel_file("gain")


def git(folder, *words):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.run(["git", *who, *words], cwd=folder, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def committed(toy):
    for words in (["init"], ["add", "."], ["commit", "--message", "first"]):
        git(toy, *words)
    return (toy / KERNEL).read_text()


@pytest.mark.parametrize("given", ["the file", "a copy", "its diff"])
def test_an_edit_made_in_the_checkout_is_judged_against_the_last_commit(toy, committed, tmp_path_factory, given):
    (toy / KERNEL).write_text(edited := committed.replace("upstream * weight", "upstream"))
    scratch = tmp_path_factory.mktemp("scratch")
    (file := scratch / "variant").write_text(git(toy, "diff") if given == "its diff" else edited)
    edit = edit_in_place(toy / KERNEL if given == "the file" else file, "gain", toy)
    assert (edit.files[KERNEL].before, edit.sources) == (committed, {KERNEL: edited})
    assert (checkout_without(edit, toy, scratch) / KERNEL).read_text() == committed
    assert (toy / KERNEL).read_text() == edited


def test_any_other_variant_is_judged_against_the_checkout_as_it_is(toy, committed, tmp_path):
    (toy / KERNEL).write_text(committed + "# One edit.\n")
    (file := tmp_path / "variant.py").write_text(committed + "# Another.\n")
    assert edit_in_place(file, "gain", toy) is None


def test_the_checkouts_own_file_is_never_compared_with_itself(toy):
    with pytest.raises(Refusal, match="no original to compare it with"):
        edit_in_place(toy / KERNEL, "gain", toy)
