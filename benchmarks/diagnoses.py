"""Profiles four kernels whose trouble is known, and checks that each profile leads with it.

python -m benchmarks.diagnoses [KERNEL ...]
"""

import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks import common
from liger_perf_runners.lab.local import open_lab
from liger_perf_workflows.optimize.profile import profile
from liger_perf_workflows.options.parsing import parse_request
from liger_perf_workflows.search.reports.roofline_plot import ROOFLINE
from liger_perf_workflows.workflow import StageContext
from liger_perf_workflows.workspace import Workspace

KNOWN = {
    "rms_norm": ("hidden_size=1024 rows=8192", "Backward has too few programs"),
    "fused_add_rms_norm": ("hidden_size=32768 rows=2048", "Backward spills"),
    "jsd": ("rows=2048", "PyTorch's own kernels around the Triton ones"),
    "swiglu": ("", "is at the memory limit"),
}


def main() -> int:
    arguments = common.parser(__doc__, "Kernels").parse_args()
    results = common.Results(arguments.out / "diagnoses" / "summary.json")
    with open_lab(common.checkout(arguments), "release 0.8.7", arguments.device) as lab:
        for kernel in arguments.names or KNOWN:
            options, expected = KNOWN[kernel]
            with tempfile.TemporaryDirectory() as scratch:
                workspace, kept = Workspace(Path(scratch)), arguments.out / "diagnoses" / kernel
                profile(StageContext(parse_request(kernel, options.split()), workspace, lab, common.Log(kernel)))
                for name in (name for name in ("profile.md", ROOFLINE) if (workspace.root / name).is_file()):
                    (kept / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(workspace.root / name, kept / name)
            says = (kept / "profile.md").read_text().partition("\n")[0]
            results.add(kernel, {"options": options, "says": says, "holds": expected in says})
    return results.exit_status


if __name__ == "__main__":
    sys.exit(main())
