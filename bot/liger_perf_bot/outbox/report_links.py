"""Makes a report's plots and commits into links that work on GitHub."""

import re
from collections.abc import Callable, Collection

from sqlalchemy.orm import Session

from liger_perf_bot.messages import failures
from liger_perf_bot.outbox import writes
from liger_perf_bot.store.tables import Job
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import Request
from liger_perf_workflows.workspace import Workspace

_PNG = b"\x89PNG\r\n\x1a\n"
_LARGEST_PLOT = 5 * 2**20
_MOST_PLOTS = 20
_SHORT_COMMIT = re.compile(r"`([0-9a-f]{12})`")


def commits(body: str, repository_url: str, known: Collection[str]) -> str:
    """GitHub doesn't link a hash in backticks."""
    links = {commit[:12]: f"[`{commit[:12]}`]({repository_url}/commit/{commit})" for commit in known}
    return _SHORT_COMMIT.sub(lambda found: links.get(found[1], found[0]), body)


def linker(
    session: Session, job: Job, request: Request, workspace: Workspace, plots: Collection[str]
) -> Callable[[str], str]:
    """Pushes the plots. What it returns links them, and the job's commits, in any text."""
    if len(plots) > _MOST_PLOTS:
        raise Refusal(failures.too_many_plots(_MOST_PLOTS))
    files = {path: _read_plot(workspace, path) for path in plots}
    links = writes.linked_files(session, job, files) if files else {}

    def linked(body: str) -> str:
        for path, link in links.items():
            body = body.replace(f"]({path})", f"]({link}?raw=true)")
        return commits(body, job.repository_url, request.other_commits)

    return linked


def _read_plot(workspace: Workspace, name: str) -> bytes:
    path = (workspace.root / name).resolve()
    inside = path.is_relative_to(workspace.root.resolve()) and name.endswith(".png")
    if inside and path.is_file() and path.stat().st_size <= _LARGEST_PLOT:
        content = path.read_bytes()
        if content.startswith(_PNG):
            return content
    raise Refusal(failures.not_a_plot(name))
