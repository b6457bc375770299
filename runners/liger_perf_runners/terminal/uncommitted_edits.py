"""A variant that is already in the checkout. Its original is then the last commit's, or it would meet itself."""

from pathlib import Path

from liger_perf_runners.lab.checkout import committed_text, make_scratch_copy
from liger_perf_runners.terminal.variant_files import read_against
from liger_perf_workflows.liger.paths import SHARED_HELPERS, Folder, locate
from liger_perf_workflows.patch import FileChange, Patch
from liger_perf_workflows.record import Refusal


def edit_in_place(file: Path, kernel: str, source: Path) -> Patch | None:
    """The kernel's uncommitted changes, if `file` is the edited file, a copy of it or a patch of those changes."""
    if not (own := locate(kernel, Folder(source)).own):
        return None
    files = (*own, *Folder(source).files(SHARED_HELPERS))
    working = {path: (source / path).read_bytes().decode(errors="replace") for path in files}
    committed = {path: committed_text(source, path) or text for path, text in working.items()}
    changes = {path: FileChange(before=committed[path], after=text) for path, text in working.items()}
    edit = Patch(files={path: change for path, change in changes.items() if change.before != change.after})
    if not edit.files:
        if file.exists() and file.samefile(source / own[0]):
            raise Refusal(
                f"`{file}` is the checkout's own file, and git shows no change to it, so there is no original to "
                "compare it with. Give `--repo` an unchanged checkout, or judge a commit with `bench --base REF`."
            )
        return None
    try:
        offered = read_against(file, committed).sources
    except Refusal:
        return None
    return edit if offered and offered.items() <= working.items() else None


def checkout_without(edit: Patch, source: Path, scratch: Path) -> Path:
    make_scratch_copy(source, checkout := scratch / "checkout", scratch / "site")
    for path, change in edit.files.items():
        (checkout / path).unlink()
        (checkout / path).write_bytes(change.old_text.encode())
    return checkout
