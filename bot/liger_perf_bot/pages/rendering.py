"""Fills the templates. Every value is escaped unless it is `Markup` already."""

import re
import time
from datetime import UTC, datetime
from functools import cache

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from liger_perf_bot.page_access import paths
from liger_perf_bot.pages import reports
from liger_perf_bot.store.tables import Job
from liger_perf_workflows.judging import wording
from liger_perf_workflows.liger.providers import LIGER_COMPILED, TITLES

# Controls, lone surrogates, and the marks that would show a diff's code in another order than it runs in.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")
_PROVIDERS = TITLES | {LIGER_COMPILED: "Liger under torch.compile"}
_MOST_KERNELS_NAMED = 3


def page(request: Request, template: str, **values: object) -> HTMLResponse:
    html = _environment().get_template(template).render(root=root_of(request), **values)
    return HTMLResponse(_UNPRINTABLE.sub("\ufffd", html))


def root_of(request: Request) -> str:
    """Links are relative, so that they hold behind a proxy that adds a prefix."""
    return "../" * (request.scope["raw_path"].count(b"/") - 1) or "./"


def day(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%d")


def _minute(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%d %H:%M")


def _since(moment: float) -> str:
    seconds = max(time.time() - moment, 0)
    for unit, length in (("days", 86400), ("hours", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{seconds:.0f} s"


def command(job: Job, label: str) -> str:
    words = label.split()
    return " ".join([job.workflow, *words[:_MOST_KERNELS_NAMED], *"…" * (len(words) > _MOST_KERNELS_NAMED)])


@cache
def _environment() -> Environment:
    loader = PackageLoader(__package__)
    made = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    made.globals["paths"] = paths
    made.filters |= {
        "microseconds": wording.microseconds,
        "milliseconds": wording.milliseconds,
        "gigabytes": wording.gigabytes,
        "megabytes": wording.megabytes,
        "percent": wording.percent,
        "provider": lambda name: _PROVIDERS.get(name, name),
        "day": day,
        "minute": _minute,
        "since": _since,
        "prose": reports.prose,
    }
    return made
