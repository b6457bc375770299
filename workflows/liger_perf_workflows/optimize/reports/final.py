"""The final report: before and after, and what was checked."""

import re
from collections.abc import Iterator
from itertools import groupby

from liger_perf_workflows.judging import wording
from liger_perf_workflows.judging.liger_tests import Gate, gate_files
from liger_perf_workflows.judging.verification import Verification
from liger_perf_workflows.lab.experiments import INTERPRETED_TEST_PROGRAMS
from liger_perf_workflows.liger.paths import PACKAGE_FOLDER
from liger_perf_workflows.search.ranking import Ranking
from liger_perf_workflows.search.records import Profile, Report
from liger_perf_workflows.search.reports import tables
from liger_perf_workflows.search.reports.llm_use import model_note
from liger_perf_workflows.search.reports.profile import host_note
from liger_perf_workflows.search.reports.results import achievement
from liger_perf_workflows.search.reports.variants import added_host_time_note, torch_compile_note
from liger_perf_workflows.text import markdown

_FAILURES_SHOWN = 20
_SCRIPT_NOTE = (
    "Liger's script times a call with its host work, and for some kernels a whole layer around the op. It doesn't "
    "interleave the versions, so where the host is the bound, gaps of either sign are noise. No verdict rests on it."
)


def report_message(ranking: Ranking, profile: Profile, report: Report) -> str:
    name, kernel = markdown.text(report.variant), markdown.code(ranking.request.kernel)
    if report.failure:
        return markdown.paragraphs(
            f"**No pull request: {name} of {kernel} did not pass the final checks.** {markdown.text(report.failure)}",
            _failures(report.gate.broken) if report.gate else "",
            _inherited(report.gate),
            f"{wording.toolchain(report.machine, profile.commit)}.",
        )
    checked = "\n".join(f"- {line}" for line in checks(ranking, report))
    paired, *script = [_image(path) for path in report.plots] or [""]
    return markdown.paragraphs(
        f"**{kernel}: {name} passed the final checks. It {achievement(ranking, report.measurements)}.**",
        report.saving.sentence(ranking.request.kernel) if report.saving else "",
        tables.before_and_after([ranking.at_the_headline(report.measurements)], ranking.request.scope.timed_pass),
        markdown.details("What was checked", markdown.paragraphs(checked, wording.bullets(_sanitizer_note(report)))),
        wording.bullets(report.notes),
        markdown.details("Every shape", markdown.paragraphs(results(ranking, report), paired)),
        model_note(ranking.search_record) if ranking.search_record.llm_use.calls else "",
        original_failures(report.verification),
        _inherited(report.gate),
        markdown.details("Liger's own benchmark script", markdown.paragraphs(_SCRIPT_NOTE, *script)) if script else "",
        f"{wording.toolchain(report.machine, profile.commit)}.",
    )


def results(ranking: Ranking, report: Report) -> str:
    which, shapes = ranking.request.scope.timed_pass, ranking.search_record.shapes
    others = [each for each in report.measurements if not shapes.in_regime(each.case)]
    method = wording.DRY_RUN
    if not report.machine.simulated:
        sentences = [
            f"GPU time of {wording.PASS_NAMES[which]} for the op alone, with a cold L2 cache, the versions "
            "interleaved and an upstream gradient other than 1.",
            *_about_the_host(ranking, report),
            # The search timed it.
            torch_compile_note(ranking, report.measurements)
            * (ranking.search_record.machine.gpu == report.machine.gpu),
        ]
        method = " ".join(filter(None, sentences))
    return markdown.paragraphs(
        tables.before_and_after(ranking.in_regime(report.measurements), which),
        method,
        markdown.details(f"{len(others)} other shapes", tables.before_and_after(others, which)) if others else "",
    ).rstrip()


def checks(ranking: Ranking, report: Report) -> list[str]:
    """Only what ran."""
    lines = []
    if report.gate:
        lines.append(_gate_line(report.gate, ranking.request.kernel, report.machine.simulated))
    if report.verification:
        lines.append(_verification_line(report.verification))
    if report.sanitized and not report.sanitized.absent_because:
        lines.append("compute-sanitizer finds no new invalid memory access")
    lines.append("`ruff check` and `ruff format` find nothing new in the changed file")
    allowed = ranking.request.extra_memory
    memory = "" if allowed is None else f", with {allowed:g}% more peak memory allowed"
    lines.append(f"No guardrail is broken at any of the {len(report.measurements)} shapes{memory}")
    return lines


def _about_the_host(ranking: Ranking, report: Report) -> Iterator[str]:
    largest_first = sorted(ranking.in_regime(report.measurements), key=lambda each: -each.case.main.elements)
    yield next(filter(None, (host_note(each.case, each.original) for each in largest_first)), "")
    yield added_host_time_note("The change", report.measurements)


def _gate_line(gate: Gate, kernel: str, simulated: bool) -> str:
    counts = {"passed": gate.passed, "skipped": gate.skipped, "expected to fail": gate.expected_failures}
    counts["failed as on the original"] = len(gate.inherited)
    part = (
        f" (only small fp32 tests of up to {INTERPRETED_TEST_PROGRAMS} programs, in the interpreter)"
        if simulated
        else ""
    )
    return f"{gate_files(gate, kernel)}{part}: {', '.join(f'{n} {what}' for what, n in counts.items() if n)}"


def _verification_line(verification: Verification) -> str:
    by_file = groupby((place.rpartition(":") for place in verification.lines_run), key=lambda parts: parts[0])
    places = [
        f"{path.removeprefix(PACKAGE_FOLDER + '/')}:{','.join(parts[2] for parts in lines)}" for path, lines in by_file
    ]
    left_out = len(verification.original_failures)
    return (
        f"Outputs and gradients match the original's on {verification.cases} cases"
        + (f" (the original can't run {left_out} more)" if left_out else "")
        + f", and every edited line ran ({', '.join(map(markdown.code, places))})"
    )


def _sanitizer_note(report: Report) -> list[str]:
    absent = report.sanitized and report.sanitized.absent_because
    return [f"No check by compute-sanitizer: {absent}."] if absent else []


def original_failures(verification: Verification | None) -> str:
    if not verification or not verification.original_failures:
        return ""
    shown = wording.bullets(verification.original_failures[:_FAILURES_SHOWN])
    return markdown.details("Stress cases that the original itself fails", shown)


def _failures(failed: dict[str, str]) -> str:
    lines = [f"{test.rpartition('::')[2]}: {message}" for test, message in failed.items()]
    more = [f"and {len(lines) - _FAILURES_SHOWN} more"] if lines[_FAILURES_SHOWN:] else []
    return markdown.block("\n".join(lines[:_FAILURES_SHOWN] + more)) if lines else ""


def _inherited(gate: Gate | None) -> str:
    return (
        markdown.details("Tests that the original fails too", _failures(gate.inherited))
        if gate and gate.inherited
        else ""
    )


def _image(path: str) -> str:
    return f"![Original, optimized and PyTorch]({path})" if re.fullmatch(r"plots/\w+\.png", path) else ""
