"""A child's own copy of the checkout, for Liger's tests and scripts, which write into it."""

import os
import shutil
import sys

from liger_perf_runners.child.ops.versions import write_source
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.patch import Patch


def writable_checkout(patch: Patch | None, task: ChildTask) -> ChildTask:
    # Real files, since the tests start processes of their own that import the kernel.
    fresh = task.folder / "checkout"
    shutil.copytree(task.checkout, fresh, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for path, change in (patch.files if patch else {}).items():
        write_source(fresh / path, change.after)
    old, new = str(task.checkout / "src"), str(fresh / "src")
    sys.path[:] = [new if entry == old else entry for entry in sys.path]
    os.environ["PYTHONPATH"] = os.environ["PYTHONPATH"].replace(old, new)
    os.chdir(fresh)
    return task.model_copy(update={"checkout": fresh})
