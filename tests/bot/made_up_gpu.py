"""A runner in the test's own thread, for the real bot. It runs the real stages on `made_up_history`'s timings."""

import queue
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from fixtures.made_up import FILE, Unwatched, gate_file, script_file
from liger_perf_bot.launchers import Launcher, Slot
from liger_perf_runners.remote.bot_client import BotClient
from liger_perf_runners.remote.source import fetch_source
from liger_perf_workflows import archive, wire
from liger_perf_workflows.catalog import WORKFLOWS
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import GpuFamily
from liger_perf_workflows.workflow import StageContext
from liger_perf_workflows.workspace import Workspace
from tests.workflows.made_up_history import SOURCE, Branch, MadeUpLab

SETTINGS = ".github/liger-perf.yml"


def gain(arguments="x, w, eps", **told):
    """The kernel's file, as a change to push. It behaves as `Branch` describes."""
    return {FILE: SOURCE.format(told=told, arguments=arguments)}


CHECKOUT = {**gain(), script_file("gain"): "", gate_file("gain"): ""}


class Gpu(Launcher):
    """One slot. A launch waits until the test runs it."""

    def __init__(self):
        self.branch, self.launches, self.assignments = Branch(None), queue.Queue(), []
        self.observer = Unwatched()

    def slots(self, wanted, rules):
        return [Slot("made-up", GpuFamily.AUTO, 0)]

    def start(self, launch):
        self.launches.put(launch)

    def run(self, timeout=30):
        with self.running(timeout):
            pass

    def run_any(self):
        with suppress(queue.Empty):
            self.run(timeout=0)

    @contextmanager
    def running(self, timeout=30):
        """Its body runs after the stage has, and before the runner reports. It is given the workspace."""
        launch = self.launches.get(timeout=timeout)
        self.bot = BotClient(launch.bot_url, None, lambda: launch.ticket)
        self.assignments.append(assignment := self.bot.claim())
        self.branch.files, result = _Fetched(self.bot), wire.Result(ending=wire.Ending.FINISHED)
        self.branch.asked.clear()
        with tempfile.TemporaryDirectory() as folder:
            workspace, lab = Workspace(Path(folder)), MadeUpLab(self.branch, assignment.commit)
            try:
                workflow = WORKFLOWS[assignment.workflow]
                request = workflow.request_type.model_validate(assignment.request)
                workflow.stage(assignment.stage).run(StageContext(request, workspace, lab, self.observer))
            except Refusal as refusal:
                result = wire.Result(ending=wire.Ending.REFUSED, cause=str(refusal))
            yield workspace
            self.bot.call("PUT", wire.WORKSPACE, archive.pack(workspace.root))
        self.bot.call("POST", wire.RESULT, result)


class _Fetched(dict):
    def __init__(self, bot):
        self._bot = bot

    def __missing__(self, commit):
        folder = fetch_source(self._bot, commit)
        self[commit] = {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*.py")}
        return self[commit]
