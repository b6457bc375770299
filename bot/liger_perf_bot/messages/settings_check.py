"""The check run on a commit that changes the repository's settings."""

from collections.abc import Mapping

from liger_perf_bot.config import cron
from liger_perf_bot.config.repository import ScheduledCheck
from liger_perf_workflows.judging.wording import bullets
from liger_perf_workflows.request import GpuFamily
from liger_perf_workflows.text.markdown import code, paragraphs, table

CHECK_NAME = "liger-perf settings"


def understood(checks: Mapping[tuple[str, GpuFamily], ScheduledCheck], now: float) -> dict[str, str]:
    rows = [
        [code(branch), gpu, cron.in_words(cron.next_time(each.cron, now))] for (branch, gpu), each in checks.items()
    ]
    summary = table(["Scheduled check of", "GPU", "Next"], rows) if rows else "They schedule no check."
    return {"title": "The settings are in force", "summary": summary}


def mistaken(mistakes: str) -> dict[str, str]:
    summary = paragraphs(bullets(mistakes.splitlines()), "Until that is fixed, no job or check starts.")
    return {"title": "The settings have a mistake", "summary": summary}
