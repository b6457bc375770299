"""`liger-perf verify`: is a person's variant right?"""

from pathlib import Path
from typing import Any

from liger_perf_runners.checkout import find_source
from liger_perf_runners.lab import open_lab
from liger_perf_runners.terminal import Terminal
from liger_perf_runners.variant_files import read_variant
from liger_perf_workflows.preflight import preflight
from liger_perf_workflows.request import Device, Request
from liger_perf_workflows.shapes import choose_shapes, record_casebook
from liger_perf_workflows.stress import verification_cases
from liger_perf_workflows.verification import Rightness, Verification, verify

_EXIT_STATUS = {Rightness.RIGHT: 0, Rightness.WRONG: 1, Rightness.UNKNOWN: 2}


def run(
    request: Request, file: Path, terminal: Terminal, repo: Path | None, device: Device
) -> tuple[int, dict[str, Any]]:
    with open_lab(*find_source(repo), device, request.gpu) as lab, terminal.progress("Verify") as observer:
        observer.step("Checking the checkout and the GPU", 0, 3)
        machine = preflight(lab, request)
        patch = read_variant(file, request.kernel, lab)
        observer.step("Recording the op's calls from Liger's script and tests", 1, 3)
        casebook = record_casebook(lab, request.kernel)
        shapes = choose_shapes(casebook, request)
        cases = verification_cases([shapes.headline], shapes, casebook, machine)
        observer.step(f"Comparing with the original on {len(cases)} cases", 2, 3)
        verification = verify(lab, request.kernel, patch, cases)
    terminal.say(_summary(verification, machine.simulated, changed=bool(patch.files)))
    return _EXIT_STATUS[verification.verdict], verification.model_dump(mode="json")


def _summary(verification: Verification, simulated: bool, changed: bool) -> str:
    if verification.verdict is not Rightness.RIGHT:
        return f"{verification.verdict.capitalize()}. {verification.reason}"
    where = ", in fp32 in Triton's interpreter" if simulated else ""
    lines = [f"Right. Outputs and gradients match the original's on {verification.cases} cases{where}."]
    if not changed:
        lines.append("The variant is the same as the original.")
    if verification.lines_not_run:
        lines.append(f"No case reached these edited lines: {', '.join(verification.lines_not_run)}.")
    lines += [f"The original can't run {failure}" for failure in verification.original_failures]
    return "\n".join(lines)
