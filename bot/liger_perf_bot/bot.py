"""The parts of a running bot, which its routes and handlers share."""

import threading
from collections.abc import Mapping

from liger_perf_bot.artifacts import Artifacts
from liger_perf_bot.github_app import GitHubApp, Repo
from liger_perf_bot.launchers import Launcher
from liger_perf_bot.settings import Settings
from liger_perf_bot.store.database import Store
from liger_perf_bot.store.tables import InThread
from liger_perf_workflows.workflow import Workflow


class Bot:
    def __init__(self, settings: Settings, workflows: Mapping[str, Workflow], launcher: Launcher) -> None:
        self.settings = settings
        self.workflows = workflows
        self.launcher = launcher
        self.github = GitHubApp(settings)
        settings.data_folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        self.store = Store(settings.data_folder / "jobs.sqlite")
        self.artifacts = Artifacts(settings.data_folder)
        # Set to spare new work the wait for the worker's next tick.
        self.news = threading.Event()

    def repo(self, thread: InThread) -> Repo:
        return self.github.repository(thread.installation, thread.repository)
