"""The pull request's title and body, under the headings of Liger's template."""

import re

from liger_perf_workflows.judging import wording
from liger_perf_workflows.judging.portability.targets import TARGETS
from liger_perf_workflows.judging.speed.ratios import (
    geometric_mean,
    host_gain,
    kept_growth,
    memory_saving,
    speedup,
    step_speedup,
)
from liger_perf_workflows.lab.readings import Measurement
from liger_perf_workflows.liger.pull_template import testing_done
from liger_perf_workflows.optimize.reports.final import checks, original_failures, results
from liger_perf_workflows.options.kernel_requests import Goal
from liger_perf_workflows.proposers.claude.proposer import Claude
from liger_perf_workflows.proposers.given import GivenFiles
from liger_perf_workflows.proposers.launch_settings.proposer import LaunchSweep
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import Pass
from liger_perf_workflows.revision import by_number
from liger_perf_workflows.search.diagnosis import findings
from liger_perf_workflows.search.ranking import LEAST_GAIN, Ranking
from liger_perf_workflows.search.records import Profile, Report, Variant
from liger_perf_workflows.search.reports.counted_gains import counted_gains_in_short
from liger_perf_workflows.search.reports.results import achievement
from liger_perf_workflows.source.other_gpus_code import is_wholly_gated
from liger_perf_workflows.text import markdown
from liger_perf_workflows.workflow import PullRequest

_LONGEST_REASON = 1500
_NOTABLE_MEMORY = 0.02


def pull_request(ranking: Ranking, profile: Profile, report: Report) -> PullRequest:
    kernel, machine = ranking.request.kernel, report.machine
    variant = ranking.named(report.variant)
    if (
        variant is None
        or variant.patch != report.patch
        or not (report.gate and report.verification and report.measurements)
    ):
        raise Refusal("The runner's report is incomplete, so no pull request can rest on it.")
    lineage = ranking.lineage(variant)
    body = markdown.paragraphs(
        "## Summary",
        "**Unmeasured: time this on a GPU before merging.**" if machine.simulated else "",
        f"This change to {markdown.code(kernel)} {achievement(ranking, report.measurements)}.",
        report.saving.sentence(kernel) if report.saving else "",
        _limits(ranking),
        *(_idea(ranking, each) for each in lineage),
        by_number(ranking.changes_of(variant)),
        _reach(report, lineage) + _untimed(report),
        _more_memory(report.measurements),
        _more_kept(report.measurements),
        "A language model wrote this change." if variant.written_by_model else "",
        results(ranking, report),
        testing_done(None if machine.simulated else machine.gpu, checks(ranking, report)),
        original_failures(report.verification),
        f"{wording.toolchain(machine, profile.commit)}.",
    )
    title = f"[Perf] Optimize {kernel}: {_claim(ranking, report)}"
    return PullRequest(title, body, report.patch, machine.simulated)


def _idea(ranking: Ranking, step: Variant) -> str:
    if (whole := ranking.named(step.part_of)) and whole.part_of is None:
        lead = "What follows describes that whole change, including the part that this diff leaves out."
        return f"{markdown.text(step.hypothesis[:_LONGEST_REASON])} {lead}\n\n{_idea(ranking, whole)}"
    changes = wording.bullets([wording.sentence(change) for change in step.technique.split("; ")])
    if step.proposer == GivenFiles.name:
        return changes
    whose = ", in a language model's words, which nothing has checked" * (step.proposer == Claude.name)
    return f"{changes}\n\nWhy it helps{whose}: {markdown.text(step.hypothesis[:_LONGEST_REASON])}"


def _limits(ranking: Ranking) -> str:
    if ranking.search_record.machine.simulated:
        return ""
    # Several launches of one pass may have the same trouble.
    found = findings(ranking.search_record, ranking.request.scope.timed_pass)
    problems = {(each.cause, each.problem.split()[0]): each.problem for each in found}.values()
    return f"What limited it: {markdown.text('; '.join(problems))}." if problems else ""


def _reach(report: Report, lineage: list[Variant]) -> str:
    compiled = f"It was compiled for {', '.join(TARGETS)}."
    # The sweep gates each setting itself. Its lines outside the gate only name the old value.
    written = [each for each in lineage if each.proposer != LaunchSweep.name]
    if not written or is_wholly_gated(written[-1].patch, report.machine):
        return f"It applies on {_family(report)} only: other GPUs run what they ran before. {compiled}"
    timed = f"It was timed on {_family(report)} only. " * (not report.machine.simulated)
    return (
        f"{timed}Other GPUs get any part of the diff that is not behind a check of the architecture. Simulated on a "
        f"CPU, they launch no new Triton kernel and move no more bytes. {compiled}"
    )


def _untimed(report: Report) -> str:
    if report.machine.simulated:
        return ""
    dtypes = markdown.text(" and ".join(sorted({each.case.main.dtype for each in report.measurements})))
    return f" It was timed in {dtypes}, at the shapes below. Other dtypes and shapes were only verified."


def _more_memory(measurements: list[Measurement]) -> str:
    growth = max(memory_saving(each).worse_by for each in measurements)
    most = max(each.variant.peak_bytes - each.original.peak_bytes for each in measurements)
    return (
        f"At the shapes below it takes up to {growth:.1%} more peak memory, and up to {wording.megabytes(most)}. "
        "Other calls were not measured: with a frozen weight, other flags or more rows, the share can be several times "
        "as large."
    ) * (growth >= _NOTABLE_MEMORY)


def _more_kept(measurements: list[Measurement]) -> str:
    most = max(each.extra_kept_bytes for each in measurements)
    return (
        f"It keeps other tensors for backward. At the shapes below that can add up to {wording.megabytes(most)} to "
        "each layer of a model, which the peak of one call doesn't show."
    ) * (max(map(kept_growth, measurements)) >= _NOTABLE_MEMORY)


def _claim(ranking: Ranking, report: Report) -> str:
    request, regime = ranking.request, ranking.in_regime(report.measurements)
    if report.machine.simulated:
        return f"{counted_gains_in_short(ranking, report.measurements)} for {_family(report)} (unmeasured)"
    if request.goal is Goal.MEMORY:
        return f"{-geometric_mean(map(memory_saving, regime)).worse_by:.0%} less memory on {_family(report)}"
    which = request.scope.timed_pass
    is_by_models = geometric_mean(step_speedup(each, which) for each in regime).value < 1 + LEAST_GAIN
    models = ranking.among(report.measurements, ranking.search_record.shapes.models) if is_by_models else []
    cases, where = models or regime, " across models" if models else _only_where(ranking)
    on_the_host = geometric_mean(map(host_gain, cases)).value
    if which is Pass.FULL and on_the_host > max(_mean(cases, which), 1):
        return f"{on_the_host:.2f}x faster calls{where} on {_family(report)}, by less host time"
    return f"{_mean(cases, which):.2f}x faster {'' if which is Pass.FULL else f'{which} '}on {_family(report)}{where}"


def _only_where(ranking: Ranking) -> str:
    """A gain at one shape, or in one model's calls, says little of others."""
    request, shapes = ranking.request, ranking.search_record.shapes
    if request.calls:
        return f" at the shapes of a {request.model}"
    return "" if shapes.regime[1:] else f" at {'x'.join(map(str, shapes.headline.main.shape))}"


def _mean(measurements: list[Measurement], which: Pass) -> float:
    return geometric_mean(speedup(each, which) for each in measurements).value


def _family(report: Report) -> str:
    # Titles are plain text and can't be escaped, so only letters and digits of a runner's word get in.
    return re.sub(r"[^A-Za-z0-9]+", " ", report.machine.liger_arch or report.machine.family or "this GPU").title()
