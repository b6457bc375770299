"""A bot's pages on loopback, with no worker, so that its jobs stay as a test writes them."""

import base64
import itertools
import socket
import time
import zlib
from contextlib import contextmanager
from dataclasses import dataclass, field
from html.parser import HTMLParser

import requests
from fastapi import FastAPI
from sqlalchemy import update

from liger_perf_bot.config.settings import Settings
from liger_perf_bot.context import Bot
from liger_perf_bot.history import recording
from liger_perf_bot.history.figures import Figure
from liger_perf_bot.launchers.choice import launcher_for
from liger_perf_bot.pages.site import add_to
from liger_perf_bot.service.loopback import LOOPBACK, serving, url_of
from liger_perf_bot.stand_in.harness import settings_for
from liger_perf_bot.stand_in.world.github import StandIn
from liger_perf_bot.stand_in.world.state import INSTALLATION, REPOSITORY, REPOSITORY_ID
from liger_perf_bot.store.history_tables import Visibility
from liger_perf_bot.store.tables import Attempt, Job, Kind, Origin, Stage, State, Upload, Write
from liger_perf_workflows import archive
from liger_perf_workflows.catalog import WORKFLOWS
from liger_perf_workflows.request import Device, GpuFamily

KERNELS = f"/repos/{REPOSITORY}"
H100, TOOLCHAIN = "NVIDIA H100", "torch 2.11, Triton 3.6"
# 2026-01-01, in UTC.
NEW_YEAR, DAY = 1_767_225_600, 86400
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
# Markup of every kind. Each address in it is the page's own server's.
MARKUP = """"'></details></table><script>document.title='ran'</script><img src=/asked onerror=alert(1)>{{7*7}}"""


@dataclass
class Site:
    bot: Bot
    github: StandIn
    url: str
    _numbers: itertools.count = field(default_factory=lambda: itertools.count(1))

    def get(self, path, **query):
        return requests.get(self.url + path, query, timeout=30)

    def page(self, path, status=200, **query):
        return Page(self.get(path, **query), status)

    def add_job(self, stage="profile", workspace=None, report=None, attempt=None, kernel="gain", **columns):
        number = next(self._numbers)
        thread = {"installation": INSTALLATION, "repository": REPOSITORY, "issue": number}
        usual = {
            "key": f"{number:010x}",
            "repository_id": REPOSITORY_ID,
            "repository_url": f"{self.github.url}/{REPOSITORY}",
            "default_branch": "main",
            "base_branch": "main",
            "commit": f"{number:07x}".ljust(40, "c"),
            "comment": 1,
            "author": "maintainer",
            "workflow": "optimize",
            "request_json": {"kernel": kernel},
            "origin": Origin.DEFAULT_BRANCH,
            "state": State.DONE,
            "family": GpuFamily.AUTO,
            "fence": 1,
            "created_at": NEW_YEAR + number * DAY,
            "entered_at": time.time(),
            "prune_at": time.time() + DAY,
            "status": Write(**thread, kind=Kind.COMMENT, payload={}),
            "status_text": "",
            "status_at": 0,
        }
        ran = Attempt(fence=1, name=str(number), ticket_digest=str(number), lease_until=0, **attempt or {})
        job = Job(
            **{"stages": [Stage(position=0, name=stage, report=report, attempts=[ran])], **thread, **usual, **columns}
        )
        with self.bot.store.session.begin() as session:
            session.add(job)
            session.flush()
            if workspace:
                session.add(Upload(job_id=job.id, deflated_tar=zlib.compress(archive.pack(workspace.root))))
        return job

    def finish(self, stage, workspace, **columns):
        job = self.add_job(stage, workspace, **columns)
        self.record(job, workspace)
        return job

    def record(self, job, workspace):
        name = job.stage.name
        workflow = WORKFLOWS.get(name, WORKFLOWS["optimize"])
        outcome = workflow.stage(name).conclude(workflow.request_type(kernel="gain"), workspace)
        recording.record(self.bot.store, job, outcome.figures)

    def measure(self, *figures, gpu=H100, toolchain=TOOLCHAIN, stage="check", **columns):
        job = self.add_job(stage, **columns)
        recording.keep(self.bot.store, job, gpu, toolchain, figures)
        return job

    def let_pass(self, seconds):
        """As far as what GitHub said of the repository goes."""
        earlier = {each: each - seconds for each in (Visibility.asked_at, Visibility.answered_at)}
        with self.bot.store.engine.begin() as connection:
            connection.execute(update(Visibility).values(earlier))


def figure(kernel="gain", forward=40.0, backward=60.0, rows=8192, width=4096, limit=None, **fields):
    """Made up. With a `limit`, which each pass has, it is a profile's largest shape."""
    shape = f"{rows}×{width} bfloat16"
    profiled = {"forward_limit_us": limit, "backward_limit_us": limit, "bound": "memory"} if limit else {}
    times = {"forward_us": forward, "backward_us": backward, "full_us": forward + backward}
    named = {"kernel": kernel, "provider": "liger", "case_key": shape, "shape": shape, "peak_bytes": rows * width * 4}
    return Figure(**named | times | profiled | fields)


@contextmanager
def site_of(github, folder, **settings):
    with socket.create_server((LOOPBACK, 0)) as listener:
        url = url_of(listener)
        # Given in full, so that a developer's own variables count for nothing.
        usual = {name: each.default for name, each in Settings.model_fields.items()} | settings_for(github)
        chosen = Settings(**usual | {"data_folder": folder, "public_url": url, "device": Device.CPU} | settings)
        bot, app = Bot(chosen, WORKFLOWS, launcher_for(chosen)), FastAPI(openapi_url=None)
        add_to(app, bot)
        with serving(app, listener):
            yield Site(bot, github, url)
        bot.store.engine.dispose()


class Page(HTMLParser):
    """What a reader gets of a page that answered with `status`."""

    def __init__(self, response, status=200):
        super().__init__()
        assert (response.status_code, response.headers["content-type"]) == (status, "text/html; charset=utf-8")
        self.tags, self._words, self._rows = [], [], []
        self.feed(response.text)
        self.text = _plain(self._words)
        self.rows = [[_plain(self._words[start:end]) for start, end in row] for row in self._rows]

    def attributes(self, tag, name):
        return [attributes[name] for each, attributes in self.tags if each == tag and name in attributes]

    def row(self, first_cell):
        return next(row for row in self.rows if row[0] == first_cell)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "tr":
            self._rows.append([])
        elif tag in ("td", "th"):
            self._cell_start = len(self._words)

    def handle_endtag(self, tag):
        if tag in ("td", "th"):
            self._rows[-1].append((self._cell_start, len(self._words)))

    def handle_data(self, data):
        self._words.append(data)


def _plain(words):
    return " ".join("".join(words).replace("\u200b", "").split())
