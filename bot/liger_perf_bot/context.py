"""The parts of a running bot, which its routes and handlers share."""

import threading
import time
from collections.abc import Callable

from liger_perf_bot.config import repository
from liger_perf_bot.config.settings import Settings
from liger_perf_bot.github.app import GitHubApp
from liger_perf_bot.github.repo import Repo
from liger_perf_bot.inbox.deliveries import Inbox
from liger_perf_bot.launchers import Launcher
from liger_perf_bot.service.metrics import Metrics
from liger_perf_bot.store import leases
from liger_perf_bot.store.database import Store
from liger_perf_bot.store.repositories import other_names
from liger_perf_bot.store.tables import Installed, Job
from liger_perf_bot.store.timers import Timers
from liger_perf_workflows.request import Request
from liger_perf_workflows.workflow import Catalog


class Bot:
    def __init__(
        self,
        settings: Settings,
        workflows: Catalog,
        launcher: Launcher,
        calendar: Callable[[], float] = time.time,
    ) -> None:
        self.settings = settings
        self.workflows = workflows
        self.launcher = launcher
        # The time that cron lines are read by. A test moves it without ending every lease.
        self.calendar = calendar
        self.github = GitHubApp(settings, self._before_call)
        settings.data_folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        url = settings.database_url.get_secret_value() if settings.database_url else None
        self.store = Store(settings.data_folder, url, settings.worker_lease_seconds)
        self.inbox = Inbox(self.store)
        self.timers = Timers(self.store)
        self.metrics = Metrics(self.store)
        # Since when runners have had a bot and a database to talk to, as far as this replica knows.
        self.reachable_since = time.time()
        self.stopping = threading.Event()
        # Each is set to spare new work the wait for its thread's next tick.
        self.new_deliveries, self.new_steps, self.new_writes = (threading.Event() for _ in range(3))

    def repo(self, place: Installed) -> Repo:
        return self.github.repository(place.installation, place.repository)

    def serves(self, name: str) -> bool:
        """A repository that has been renamed needs no change to the settings."""
        if self.settings.serves(name):
            return True
        with self.store.session() as session:
            return any(map(self.settings.serves, other_names(session, name)))

    def current_policy(self, place: Installed) -> repository.Policy:
        """One request, since polls use it. Raises `Refusal` if the file has a mistake."""
        return repository.parse_policy(self.repo(place).file(repository.FILE))

    def request_of(self, job: Job) -> Request:
        """A job must be able to end even if a new version of the bot has dropped its workflow."""
        kind: type[Request] = self.workflows[job.workflow].request_type if job.workflow in self.workflows else Request
        return kind.model_validate(job.request_json)

    def rules_of(self, job: Job) -> repository.Rules:
        return repository.Policy.model_validate(job.policy_json).over(self.settings)

    def _before_call(self) -> None:
        leases.keep_held()
        self.metrics.github_calls.inc()
