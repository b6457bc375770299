"""What Prometheus reads. Counters are this replica's own; gauges come from the database."""

import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import func, select

from liger_perf_bot.store.database import Store
from liger_perf_bot.store.tables import Delivery, Job, State, Write


class Metrics(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store
        self._registry = CollectorRegistry()
        self.deliveries = self._counter("deliveries", "Webhooks, by what became of them", "result")
        self.github_calls = self._counter("github_calls", "Calls to GitHub")
        self.failures = self._counter("failures", "Pieces of work that failed, by cause", "cause")
        self.states = self._counter("states_entered", "Jobs' changes of state", "state")
        ProcessCollector(registry=self._registry)
        self._registry.register(self)

    def as_text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        jobs = GaugeMetricFamily("liger_perf_jobs", "Jobs that haven't ended", labels=["state"])
        waiting = GaugeMetricFamily("liger_perf_backlog", "Rows that wait for a thread", labels=["table"])
        oldest = GaugeMetricFamily("liger_perf_backlog_age_seconds", "The age of the oldest", labels=["table"])
        with self._store.session() as session:
            for state in State:
                if not state.ended:
                    jobs.add_metric([state], session.scalar(select(func.count()).where(Job.state == state)) or 0)
            for table in (Delivery, Write):
                rows, since = session.execute(
                    select(func.count(), func.min(table.created_at)).where(table.due_at > 0)
                ).one()
                waiting.add_metric([table.__tablename__], rows)
                oldest.add_metric([table.__tablename__], time.time() - since if since else 0)
        yield from (jobs, waiting, oldest)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(name, meaning, labels, namespace="liger_perf", registry=self._registry)
