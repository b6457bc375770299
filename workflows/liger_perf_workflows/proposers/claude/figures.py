"""Readings and variants in words, for a model."""

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.judging import wording
from liger_perf_workflows.lab.readings import Reading
from liger_perf_workflows.search.ranking import Ranking
from liger_perf_workflows.search.records import Variant
from liger_perf_workflows.search.reports import tables
from liger_perf_workflows.search.reports.variants import verdict_on
from liger_perf_workflows.text import markdown

_LONGEST_DIFF = 20_000
_LAUNCHES_SHOWN = 8
_LONGEST_KERNEL_NAME = 90


def about_variant(ranking: Ranking, variant: Variant, with_diff: bool) -> str:
    headline, diff = ranking.search_record.shapes.headline, variant.patch.diff
    result = f"Rejected. {variant.rejection}" if variant.rejection else verdict_on(ranking, variant)
    made_from = f", on top of {variant.builds_on}" if variant.builds_on else ""
    parts = [f"## {variant.name}, from {variant.proposer}{made_from}: {variant.technique}", variant.hypothesis]
    parts.append(f"Result: {result}")
    if variant.measurements:
        parts.append(tables.before_and_after(variant.measurements, ranking.request.scope.timed_pass))
        parts.append(about_kernels(headline, ranking.reading(variant, headline)))
    if with_diff:
        cut = "\n(cut short)" * (len(diff) > _LONGEST_DIFF)
        parts += ["Its diff against the original, once formatted:", markdown.block(diff[:_LONGEST_DIFF] + cut, "diff")]
    return plain(*parts).rstrip()


def about_kernels(case: Case, reading: Reading) -> str:
    launches = {(each.name, each.in_pass): each for each in reading.launches}
    lines = [
        f"- {each.in_pass}, `{each.name}`: grid {each.grid}, {each.num_warps} warps, {each.num_stages} stages, "
        f"constants {each.constants}, {each.registers} registers, {each.spill_bytes} bytes spilled a thread, "
        f"occupancy {each.occupancy:.0%} of a possible {each.possible_occupancy:.0%}"
        for each in list(launches.values())[:_LAUNCHES_SHOWN]
    ]
    lines += [
        f"- {each.in_pass} spends {wording.microseconds(each.us)} in `{each.name[:_LONGEST_KERNEL_NAME]}`"
        for each in sorted(reading.activities, key=lambda each: -each.us)[: 2 * _LAUNCHES_SHOWN]
    ]
    work, host = reading.host_work, f", in {wording.microseconds(reading.host_cost)}" if reading.host_us else ""
    lines.append(
        f"- the host makes {len(reading.launches)} launches of Triton's and {work.launches} of PyTorch's, "
        f"{work.allocations} allocations and {work.synchronizations} synchronizations{host}"
    )
    return "\n".join([f"At {case.label}, with a peak of {wording.megabytes(reading.peak_bytes)}:", *lines])


def one_for_each_width(ranking: Ranking) -> list[Case]:
    shapes = ranking.search_record.shapes
    largest_last = [*sorted(shapes.every, key=lambda case: (case.width, case.rows)), shapes.headline]
    return list({case.width: case for case in largest_last}.values())


def plain(*parts: str) -> str:
    # The reports' guard against GitHub's mentions would only cost tokens here.
    return markdown.paragraphs(*parts).replace("\u200b", "")
