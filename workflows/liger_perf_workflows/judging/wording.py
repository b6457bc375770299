"""How numbers and recurring phrases are written."""

import re
from collections.abc import Iterable

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.judging.calls.timed_shapes import Shapes
from liger_perf_workflows.judging.speed.ratios import Ratio
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.lab.readings import Reading
from liger_perf_workflows.options.kernel_requests import Goal, SearchRequest
from liger_perf_workflows.request import Pass
from liger_perf_workflows.text import markdown

PASS_NAMES = {Pass.FORWARD: "forward", Pass.BACKWARD: "backward", Pass.FULL: "forward plus backward"}
DRY_RUN = "This is a dry run with no GPU: nothing was timed, and no speed-up is claimed."
_UNREMARKABLE_ORIGINS = ("script", "requested")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def microseconds(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:.1f} µs" if round(value, 1) < 100 else f"{value:,.0f} µs"


def megabytes(value: float) -> str:
    return f"{value / 2**20:,.1f} MB"


def gigabytes(value: float) -> str:
    return f"{value / 2**30:,.1f} GB" if value >= 2**30 else megabytes(value)


def milliseconds(us: float | None) -> str:
    return "–" if us is None else f"{us / 1000:,.1f} ms"


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.0%}"


def times(ratio: Ratio) -> str:
    return f"{ratio.value:.2f}×"


def times_with_interval(ratio: Ratio) -> str:
    return f"{times(ratio)} ({ratio.low:.2f}–{ratio.high:.2f})"


def growth(saving: Ratio) -> str:
    return "same" if abs(saving.worse_by) < 0.0005 else f"{saving.worse_by:+.1%}"


def shape(case: Case) -> str:
    origin = "" if case.origin in _UNREMARKABLE_ORIGINS else f" ({case.origin})"
    return markdown.text(f"{case.label}{origin}")


def regime(shapes: Shapes) -> str:
    first, *_, last = sorted(shapes.regime * 2, key=lambda case: case.main.elements)
    if first == last:
        return markdown.text(first.label)
    return markdown.text(f"{first.label.removesuffix(f' {last.main.dtype}')} to {last.label}")


def goal(request: SearchRequest) -> str:
    time = f"{PASS_NAMES[request.scope.timed_pass]} time"
    return {Goal.SPEED: time, Goal.MEMORY: "peak memory", Goal.BALANCED: f"{time} × peak memory"}[request.goal]


def models_too(shapes: Shapes) -> str:
    return f", there and at {counted(len(shapes.models), 'shape')} of other models" if shapes.models else ""


def toolchain(machine: Machine, commit: str) -> str:
    driver = f", driver {machine.driver}" if machine.driver else ""
    tools = markdown.text(f"{machine.gpu}{driver}, torch {machine.torch}, Triton {machine.triton}")
    return f"{tools}, Liger at {markdown.code(commit)}"


def throttling(readings: Iterable[Reading]) -> list[str]:
    """A note, if there is cause for one."""
    reasons = sorted({reason for reading in readings for reason in reading.throttled})
    note = f"The GPU lowered its clocks during some timings ({', '.join(reasons)}). Ratios hold, but times may be long."
    return [note] if reasons else []


def cut(words: str, longest: int) -> str:
    """Never inside a short word, since half a number reads as another."""
    return words if len(words) <= longest else re.sub(r"\s*\S{0,24}$", "", words[: longest - 1]) + " …"


def bullets(lines: list[str]) -> str:
    return "\n".join(f"- {markdown.text(line)}" for line in lines)


def sentence(words: str) -> str:
    return f"{words[:1].upper()}{words[1:]}."
