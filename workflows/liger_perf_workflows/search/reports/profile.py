"""The profile, for `profile.md` and the first checkpoint."""

import re

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.judging import wording
from liger_perf_workflows.lab.readings import CaseTrace, Launch, Reading, Traces
from liger_perf_workflows.options.kernel_requests import SearchRequest
from liger_perf_workflows.request import Pass
from liger_perf_workflows.search import diagnosis
from liger_perf_workflows.search.records import Profile
from liger_perf_workflows.search.reports import tables
from liger_perf_workflows.search.reports.roofline_plot import ROOFLINE
from liger_perf_workflows.text import markdown

_LAUNCHES_SHOWN = 12
_NO_ROOM = "No launch setting can speed that shape up. A sweep can still help the shapes that are short of the limit."
_BY_COUNTING = "The search will offer only what it can count: less memory, or fewer bytes, launches or spills."
_KINDS = {
    "element-wise": "The op works on each element alone.",
    "reduction": "The op reduces along an axis.",
    "fused": "The op has matrix products, or several kernels.",
}
_BOUNDS = {
    "host": "the cost of starting kernels",
    "memory": "memory traffic",
    "compute": "arithmetic",
    "latency": "waiting for memory, with too little other work in flight",
}


def profile_message(request: SearchRequest, profile: Profile) -> str:
    which, trace = request.scope.timed_pass, profile.traces.of(profile.shapes.headline)
    found, bound = diagnosis.findings(profile, which), diagnosis.bound(profile)
    kind = _KINDS.get(profile.tier, "") + (f" It is bound by {_BOUNDS[bound]}." if bound else "")
    others = profile.shapes.others
    at_limit = (profile.traces.share_of_limit(trace.case, trace.reading, which) or 0) >= diagnosis.AT_THE_LIMIT
    return markdown.paragraphs(
        f"**{_verdict(request, profile, found)}**",
        _table(profile, profile.shapes.regime, which),
        f"{kind} {wording.DRY_RUN if profile.machine.simulated else host_note(trace.case, trace.reading)}".strip(),
        _BY_COUNTING if profile.machine.simulated else _NO_ROOM if at_limit else _strategies(found),
        wording.bullets(profile.notes),
        "" if profile.machine.simulated else markdown.details("The roofline", f"![Roofline]({ROOFLINE})"),
        markdown.details(f"Launches at {wording.shape(trace.case)}", _launches(profile, trace)),
        markdown.details("The other shapes that guardrails cover", _table(profile, others, which)) if others else "",
        markdown.details("Method", _method(profile)),
    )


def limit_statement(kernel: str, traces: Traces, case: Case, which: Pass, gpu: str) -> str:
    """A clause that says how near the original is to the limit, with the figures."""
    reading = traces.of(case).reading
    share = traces.share_of_limit(case, reading, which) or 0
    limit = "compute limit" if any(work.operations for work in traces.of(case).work.values()) else "memory limit"
    nearness = f"is at the {limit}" if share >= diagnosis.AT_THE_LIMIT else f"reaches {share:.0%} of the {limit}"
    return (
        f"{markdown.code(kernel)} {nearness} of the {markdown.text(gpu)} at {markdown.text(case.label)}: "
        f"{wording.PASS_NAMES[which]} takes {wording.microseconds(reading.cost(which))}, and the limit is "
        f"{wording.microseconds(traces.limit_us(case, which))}"
    )


def host_note(case: Case, reading: Reading) -> str:
    host, gpu = reading.host_cost, reading.cost(Pass.FULL)
    if not reading.is_host_bound:
        return ""
    return (
        f"Called alone, the op is bound by the host ({wording.microseconds(host)} to issue "
        f"{wording.microseconds(gpu)} of GPU work at {markdown.text(case.label)}), so Liger's benchmark script "
        "won't show a gain in GPU time there."
    )


def _verdict(request: SearchRequest, profile: Profile, found: list[diagnosis.Finding]) -> str:
    case, problem = profile.shapes.headline, f" {wording.sentence(found[0].problem)}" if found else ""
    if profile.machine.simulated:
        reading = profile.traces.of(case).reading
        return (
            f"At {markdown.text(case.label)}, {markdown.code(request.kernel)} moves about "
            f"{wording.gigabytes(reading.bytes_moved())} on a {markdown.text(profile.machine.gpu)}.{problem}"
        )
    statement = limit_statement(request.kernel, profile.traces, case, request.scope.timed_pass, profile.machine.gpu)
    return f"{statement}.{problem}"


def _table(profile: Profile, cases: list[Case], which: Pass) -> str:
    def row(case: Case) -> list[str]:
        reading = profile.traces.of(case).reading
        if not reading.timed:
            return [*tables.counts(reading), wording.gigabytes(reading.peak_bytes)]
        return [
            *(wording.microseconds(reading.cost(each)) for each in Pass),
            wording.microseconds(profile.traces.limit_us(case, which)),
            wording.percent(profile.traces.share_of_limit(case, reading, which)),
            wording.microseconds(reading.host_cost),
            wording.megabytes(reading.peak_bytes),
        ]

    limit = "Limit" if which is Pass.FULL else f"Limit of {which}"
    timed = ["Forward", "Backward", "Both", limit, "Share of limit", "Host time"]
    columns = tables.COUNTS if profile.machine.simulated else timed
    return markdown.table(["Shape", *columns, "Peak memory"], ([wording.shape(case), *row(case)] for case in cases))


def _strategies(found: list[diagnosis.Finding]) -> str:
    order = list(dict.fromkeys(finding.strategy for finding in found if finding.by_sweep))
    order.append(f"a sweep of the {'other ' if order else ''}launch settings")
    by_hand = [finding.strategy for finding in found if not finding.by_sweep]
    return f"Strategy, in order: {'; '.join([*order, *dict.fromkeys(by_hand)])}."


def _launches(profile: Profile, trace: CaseTrace) -> str:
    times = {(each.name, each.in_pass): each.us for each in trace.reading.activities}
    launches = {(launch.name, launch.in_pass): launch for launch in trace.reading.launches}
    total = sum(times.values())

    def time(us: float | None) -> str:
        return f"{wording.microseconds(us)} ({us / total:.0%})" if us else "–"

    rows = [_launch_row(profile, launch, time(times.pop(key, None))) for key, launch in launches.items()]
    for (name, which), us in sorted(times.items(), key=lambda item: -item[1]):
        rows.append([f"PyTorch's {markdown.code(_short(name))}", which, time(us), *["–"] * 6])
    header = [
        "Kernel",
        "Pass",
        "Time (share)",
        "Programs",
        "Settings",
        "Registers",
        "Spilled bytes",
        "Occupancy",
        "Nsight Compute",
    ]
    absent = profile.counters.absent_because
    note = (
        f"No figures from Nsight Compute: {markdown.text(absent)}."
        if absent
        else "Nsight's figures are shares of peak."
    )
    return f"{markdown.table(header, rows[:_LAUNCHES_SHOWN])}\n\n{note}"


def _short(name: str) -> str:
    """PyTorch's element-wise kernels share one name, and differ by the functor in its template arguments."""
    kernel = re.sub(r"^void |at::native::|\(anonymous namespace\)::|[<(].*", "", name).strip()
    functor = re.search(r"\w*(?:Functor_\w+|(?<!Binary)(?<!Unary)Functor|_kernel_cuda|_functor)\b", name)
    return f"{kernel}<{functor[0]}>" if functor else kernel


def _launch_row(profile: Profile, launch: Launch, time: str) -> list[str]:
    blocks = [f"{name}={value}" for name, value in launch.blocks.items()]
    counts = wording.counted(launch.num_warps, "warp"), wording.counted(launch.num_stages, "stage")
    counters = profile.counters.by_kernel.get(launch.name, {})
    return [
        markdown.code(launch.name),
        launch.in_pass,
        time,
        "×".join(map(str, launch.grid)),
        markdown.text(", ".join([*blocks, *counts])),
        str(launch.registers),
        str(launch.spill_bytes),
        f"{launch.occupancy:.0%} of a possible {launch.possible_occupancy:.0%}",
        markdown.text(", ".join(f"{name} {value:.0f}%" for name, value in counters.items())) or "–",
    ]


def _method(profile: Profile) -> str:
    where = f"{wording.toolchain(profile.machine, profile.commit)}."
    if (ceilings := profile.traces.ceilings) is None:
        return f"{where} Registers and spills are the compiler's. Memory and bytes are counted from the tensors."
    return (
        f"{where} Times are medians of the GPU's kernel records for the op alone, with a cold L2 cache. The limit is "
        f"the bytes that must move at a copy's {ceilings.bytes_per_us / 1e6:.2f} TB/s, or the operations at a matrix "
        f"product's {ceilings.operations_per_us / 1e6:.0f} TFLOP/s, both measured in this run. Peak memory counts the "
        "inputs and the upstream gradient."
    )
