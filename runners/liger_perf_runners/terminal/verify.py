"""`liger-perf verify`: is a person's variant right?"""

import shlex
import tempfile
from pathlib import Path
from typing import Any

from liger_perf_runners.lab.checkout import find_source
from liger_perf_runners.lab.local import open_lab
from liger_perf_runners.terminal.screen import Terminal
from liger_perf_runners.terminal.uncommitted_edits import checkout_without, edit_in_place
from liger_perf_runners.terminal.variant_files import read_variant
from liger_perf_workflows.judging import wording
from liger_perf_workflows.judging.calls.recording import record_casebook
from liger_perf_workflows.judging.calls.timed_shapes import choose_shapes
from liger_perf_workflows.judging.preflight import preflight
from liger_perf_workflows.judging.speed.plausibility import doubt_when_timed
from liger_perf_workflows.judging.stress.plan import sanitizer_cases, smoke_cases
from liger_perf_workflows.judging.stress.recipes import from_recipe
from liger_perf_workflows.judging.verification import (
    Rightness,
    Verification,
    objection,
    sanitize,
    smoke_test,
    verify,
    verify_fully,
)
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.options.kernel_requests import SearchRequest
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.request import Device
from liger_perf_workflows.workflow import Observer

_EXIT_STATUS = {Rightness.RIGHT: 0, Rightness.WRONG: 1, Rightness.UNKNOWN: 2}
_STEPS = 4


def run(
    request: SearchRequest,
    file: Path,
    terminal: Terminal,
    repo: Path | None,
    device: Device,
    case: str | None = None,
    with_sanitizer: bool = False,
) -> tuple[int, dict[str, Any]]:
    source, commit = find_source(repo)
    in_place = edit_in_place(file, request.kernel, source)
    with (
        tempfile.TemporaryDirectory() as scratch,
        open_lab(
            checkout_without(in_place, source, Path(scratch).resolve()) if in_place else source,
            commit,
            device,
            request.gpu,
        ) as lab,
        terminal.progress("Verify") as observer,
    ):
        observer.step("Checking the checkout and the GPU", 0, _STEPS)
        machine = preflight(lab, request)
        patch = in_place or read_variant(file, request.kernel, lab)
        verification = judge_patch(lab, request, patch, observer, case, with_sanitizer)
    lines = [lab.isolation_warning, *_summary(verification, machine.simulated, changed=bool(patch.files))]
    if in_place:
        lines.append(f"The original is the last commit's {' and '.join(in_place.files)}.")
    result = verification.model_dump(mode="json") | {"machine": machine.model_dump(mode="json"), "commit": lab.commit}
    if verification.failing_case:
        command = verification.reproduction(request.kernel, shlex.quote(str(file)), machine.simulated)
        result["reproduce"] = command + (f" --repo {shlex.quote(str(repo))}" if repo else "")
        lines.append(f"To see it again: {result['reproduce']}")
    terminal.say("\n".join(filter(None, lines)))
    return _EXIT_STATUS[verification.verdict], result


def judge_patch(
    lab: Lab,
    request: SearchRequest,
    patch: Patch,
    observer: Observer,
    case: str | None = None,
    with_sanitizer: bool = False,
) -> Verification:
    kernel, machine = request.kernel, lab.machine(request.kernel)
    # Before the recording, which takes seconds.
    if found := objection(lab, kernel, patch):
        return Verification(verdict=Rightness.WRONG, reason=found)
    observer.step("Recording the op's calls from Liger's script and tests", 1, _STEPS)
    casebook = record_casebook(lab, kernel)
    observer.step("Comparing with the original", 2, _STEPS)
    if case:
        return verify(lab, kernel, patch, [from_recipe(case, casebook)])
    shapes = choose_shapes(casebook, request)
    if not machine.simulated:
        # Compiling for every case takes most of the time, and most wrong variants fail the first.
        smoke = smoke_test(lab, kernel, patch, smoke_cases([], shapes, casebook, machine))
        if smoke.verdict is Rightness.WRONG:
            return smoke
    verification = verify_fully(lab, kernel, patch, [], shapes, casebook)
    if verification.verdict is not Rightness.RIGHT or machine.simulated:
        return verification
    observer.step("Checking it while it is timed", 3, _STEPS)
    fault = doubt_when_timed(lab, kernel, patch, shapes.headline)
    if with_sanitizer and not fault:
        sanitized = sanitize(lab, kernel, patch, sanitizer_cases([], shapes, casebook, machine))
        if sanitized.absent_because:
            return verification.doubted(f"No check by compute-sanitizer: {sanitized.absent_because}.")
        fault = sanitized.fault and f"compute-sanitizer: {sanitized.fault}."
    return verification.model_copy(update={"verdict": Rightness.WRONG, "reason": fault}) if fault else verification


def _summary(verification: Verification, simulated: bool, changed: bool) -> list[str]:
    if verification.verdict is not Rightness.RIGHT:
        return [f"{verification.verdict.capitalize()}. {verification.reason}"]
    where = ", in Triton's interpreter" if simulated else ""
    cases = wording.counted(verification.cases, "case")
    lines = [f"Right. Outputs and gradients match the original's on {cases}{where}."]
    if not changed:
        lines.append("The variant is the same as the original.")
    if simulated and changed:
        lines.append("It takes a GPU to check bfloat16, offsets past 2³¹, races and torch.compile.")
    return lines + [f"The original itself fails at {failure}" for failure in verification.original_failures]
