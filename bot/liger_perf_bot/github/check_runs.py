"""The check runs that the App puts on commits."""

from collections.abc import Mapping
from itertools import count
from urllib.parse import urlencode

from liger_perf_bot.github.repo import PAGE, Posted, Repo


def create(repo: Repo, commit: str, marker: str, fields: Mapping[str, object]) -> Posted:
    run = repo.call("POST", "/check-runs", {**fields, "head_sha": commit, "external_id": marker})
    return Posted(run["id"], run["html_url"])


def update(repo: Repo, run: int, fields: Mapping[str, object]) -> None:
    repo.call("PATCH", f"/check-runs/{run}", fields)


def find(repo: Repo, commit: str, name: str, marker: str) -> Posted | None:
    for page in count(1):
        query = urlencode({"check_name": name, "filter": "all", "per_page": PAGE, "page": page})
        runs = repo.call("GET", f"/commits/{commit}/check-runs?{query}")["check_runs"]
        for run in runs:
            if run["external_id"] == marker:
                return Posted(run["id"], run["html_url"])
        if len(runs) < PAGE:
            break
    return None
