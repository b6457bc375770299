import subprocess
import sys

SOURCE = """
import functools

@functools.lru_cache
def once():
    return 1

def always():
    return 2
"""

# In a process of its own, since versions take over the import of `liger_kernel`.
CHILD = """
import sys, types
from pathlib import Path
from liger_perf_runners.child.verification.playing.probing import Probed
from liger_perf_workflows.coverage.places import places_of
from liger_perf_workflows.patch import FileChange, Patch

checkout, path = Path(sys.argv[1]), "src/liger_kernel/ops/gain.py"
before = (checkout / path).read_text()
patch = Patch(files={path: FileChange(before=before, after=before + sys.argv[2])})
task = types.SimpleNamespace(checkout=checkout, folder=checkout, simulated=None, interpreted=True, device="cpu")
probed = Probed(task, "gain", patch, places := dict(enumerate(places_of(patch))), removed=False)
module = probed.version.module
module.once(), module.always()
with probed.noting(None, wanted=True) as reached:
    module.once()
print(sorted({places[each].owner for each in reached}))
"""


def test_of_what_ran_only_before_a_case_a_cached_function_alone_counts_as_reached(toy):
    child = subprocess.run([sys.executable, "-c", CHILD, toy, SOURCE], capture_output=True, text=True)
    assert child.stdout.strip() == "['once']", child.stderr
