"""What more memory would buy: the fastest variant that only the guardrail on memory rejects."""

from liger_perf_workflows.judging import wording
from liger_perf_workflows.options.kernel_requests import Goal
from liger_perf_workflows.search.ranking import LEAST_GAIN, Ranking
from liger_perf_workflows.search.records import Variant
from liger_perf_workflows.search.reports.counted_gains import counted_gains
from liger_perf_workflows.search.reports.variants import mean_speedup
from liger_perf_workflows.text import markdown


def memory_offer(ranking: Ranking) -> str:
    by_speed = Ranking(ranking.request.model_copy(update={"goal": Goal.SPEED}), ranking.search_record)
    priced = [each for each in ranking.search_record.variants if each.needs_memory and _would_win(by_speed, each)]
    if not priced:
        return ""
    variant = max(priced, key=lambda each: by_speed.gain(each.measurements).log)
    # Under `balanced`, the memory counts against the gain even where it is allowed.
    options = "goal=speed " * (not _would_win(ranking, variant)) + f"memory=+{variant.needs_memory}%"
    own = f"--variant {ranking.request.kernel}_{variant.name}.patch"
    return (
        f"{markdown.text(variant.name)} {_gain(ranking, variant)} for up to "
        f"{variant.needs_memory}% more memory. It has not been fully verified. "
        f"To allow that memory, run again with {markdown.code(options)}."
        # A new conversation may not find it again.
        + f" In a terminal, also bring this job's {markdown.code(own)}."
        * variant.written_by_model
    )


def _gain(ranking: Ranking, variant: Variant) -> str:
    if ranking.search_record.machine.simulated:
        return f"{counted_gains(ranking, variant.measurements)},"
    which = ranking.request.scope.timed_pass
    faster = wording.times(mean_speedup(ranking.in_regime(variant.measurements), which))
    return f"makes {wording.PASS_NAMES[which]} {faster} faster"


def _would_win(ranking: Ranking, variant: Variant) -> bool:
    if not (ranking.is_current(variant) and ranking.clears_the_bar(variant.measurements)):
        return False
    step = ranking.gain_over_leader(variant)
    return step.value >= 1 + LEAST_GAIN and step.low > 1
