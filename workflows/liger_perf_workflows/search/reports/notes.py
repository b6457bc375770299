"""A variant's page in the notebook: the hypothesis before the run, the result after."""

from liger_perf_workflows.search.ranking import Ranking
from liger_perf_workflows.search.records import Variant
from liger_perf_workflows.search.reports import tables
from liger_perf_workflows.search.reports.variants import verdict_on
from liger_perf_workflows.text import markdown


def variant_notes(ranking: Ranking, variant: Variant) -> str:
    judged = variant.rejection or variant.measurements
    which = ranking.request.scope.timed_pass
    return markdown.paragraphs(
        f"# {markdown.text(variant.name)}: {markdown.text(variant.technique)}",
        "## Hypothesis",
        f"{markdown.text(variant.hypothesis)} Proposer: {markdown.text(variant.proposer)}.",
        "What it changed for other GPUs was put behind a check of the architecture." * variant.was_gated,
        "## Result",
        f"When it was judged: {verdict_on(ranking, variant)}" if judged else "Not judged yet.",
        tables.before_and_after(variant.measurements, which) if variant.measurements else "",
    )
