"""The bot as real processes that can be killed, behind one address, with a small cluster for its runners.

The workflows are the tests' scripted ones: what is measured is the bot, not a kernel.
"""

import multiprocessing
import os
import random
import socket
import socketserver
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import requests

from fixtures import scripted
from liger_perf_bot.app import serve
from liger_perf_bot.config.settings import PREFIX, load_settings
from liger_perf_bot.stand_in.harness import github_on_loopback, settings_for
from liger_perf_bot.stand_in.world.github import StandIn
from liger_perf_bot.store.database import Store
from liger_perf_workflows import wire
from liger_perf_workflows.catalog import WORKFLOWS
from liger_perf_workflows.liger.paths import kernel_file
from liger_perf_workflows.workflow import Workflow

# Starting a process polls the others, and two threads that poll one process can lose its exit code.
_PROCESS_LOCK = threading.Lock()


def wait_until(condition: Callable[[], object], seconds: float) -> bool:
    give_up = time.monotonic() + seconds
    while not (met := bool(condition())) and time.monotonic() < give_up:
        time.sleep(0.05)
    return met


def _scripted_like(real: Workflow[Any]) -> Workflow[Any]:
    """With the real one's command and request."""
    model = scripted.WORKFLOWS["measure" if len(real.stages) == 1 else "optimize"]
    return replace(real, stages=model.stages, revising=model.revising, may_change=lambda request, path: True)


def serve_scripted() -> None:
    like_the_real = {name: _scripted_like(WORKFLOWS[name]) for name in ("step", "create", "autopatch")}
    serve(load_settings(), scripted.WORKFLOWS | like_the_real)


def _fork(target: Callable[..., None], *arguments: object) -> BaseProcess:
    """From a process that has done the imports, which keeps hundreds of starts cheap."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["__main__", __name__, "psycopg"])
    process = context.Process(target=target, args=arguments)
    with _PROCESS_LOCK:
        process.start()
    return process


def _is_alive(process: BaseProcess) -> bool:
    with _PROCESS_LOCK:
        return process.exitcode is None


def _be_a_bot(main: Callable[[], None], variables: dict[str, str], log: Path) -> None:
    # As a service would be, so that Linux gives it a share of the CPU apart from the benchmark's.
    os.setsid()
    os.environ |= variables
    with log.open("a") as sys.stderr:
        os.dup2(sys.stderr.fileno(), 2)
        main()


class Replica:
    def __init__(self, main: Callable[[], None], settings: dict[str, Any], log: Path) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self._variables = {PREFIX + name.upper(): str(value) for name, value in {**settings, "port": self.port}.items()}
        self._main, self.log = main, log
        self.start()

    def start(self) -> None:
        self.process = _fork(_be_a_bot, self._main, self._variables, self.log)

    def kill(self) -> None:
        self.process.kill()
        assert wait_until(lambda: not _is_alive(self.process), 60)

    def is_ready(self) -> bool:
        assert _is_alive(self.process), self.log.read_text()[-3000:]
        try:
            return requests.get(f"http://127.0.0.1:{self.port}/readyz", timeout=10).ok
        except requests.RequestException:
            return False


class _Balancer(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 128
    replicas: Sequence[Replica] = ()

    def finish_request(self, request: Any, _: object) -> None:
        for replica in random.sample(self.replicas, len(self.replicas)):
            with socket.socket() as behind, suppress(OSError):
                if behind.connect_ex(("127.0.0.1", replica.port)):
                    continue
                other = {request: behind, behind: request}
                while chunk := (source := wait(list(other))[0]).recv(2**16):
                    other[source].sendall(chunk)
            return


@dataclass(frozen=True)
class Runner:
    launch: str
    process: BaseProcess


class Cluster:
    """Takes launches as a batch system does."""

    def __init__(self, folder: Path, copies: Callable[[], int]) -> None:
        self._folder, self._copies = folder, copies
        self._spool, self._claims = folder / "spool", folder / "claims"
        self._spool.touch()
        self._claims.touch()
        self.command = f"""sh -c 'echo "$*" >> "$0"' {self._spool} {{name}} {{url}} {{ticket}}"""
        self.runners: list[Runner] = []
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._launch_all, daemon=True)
        self._thread.start()

    @property
    def claims(self) -> list[tuple[str, int]]:
        """The launch and process of each runner that got a stage."""
        return [(line.split()[0], int(line.split()[1])) for line in self._claims.read_text().splitlines()]

    def alive(self) -> list[Runner]:
        return [runner for runner in list(self.runners) if _is_alive(runner.process)]

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        for runner in self.alive():
            runner.process.kill()

    def _launch_all(self) -> None:
        with self._spool.open() as spool:
            while not self._closed.wait(0.02):
                for name, url, ticket in map(str.split, spool.readlines()):
                    for _ in range(self._copies()):
                        self.runners.append(Runner(name, _fork(_run, name, url, ticket, self._folder)))


def _run(name: str, url: str, ticket: str, folder: Path) -> None:
    def run_stage(*words: Any, **options: Any) -> None:
        with (folder / "claims").open("a") as claims:
            claims.write(f"{name} {os.getpid()}\n")
        scripted.run_stage(*words, **options)

    os.environ |= {wire.URL_VARIABLE: url, wire.TICKET_VARIABLE: ticket}
    os.environ |= dict.fromkeys(("LIGER_PERF_CACHE", "TMPDIR"), str(folder))
    tempfile.tempdir = None
    with (folder / "runners.log").open("a") as sys.stderr:
        status = scripted.run_job(run_stage)
    os._exit(status)


@dataclass(frozen=True)
class Rig:
    github: StandIn
    store: Store
    cluster: Cluster
    replicas: list[Replica]

    def wait_until_ready(self) -> None:
        assert wait_until(lambda: all(replica.is_ready() for replica in self.replicas), 180)


@contextmanager
def rig(
    database_url: str | None,
    replicas: int = 1,
    *,
    main: Callable[[], None] = serve_scripted,
    copies: Callable[[], int] = lambda: 1,
    fill: Callable[[Store, StandIn], None] = lambda *_: None,
    **settings: Any,
) -> Iterator[Rig]:
    with ExitStack() as stack:
        folder = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="liger-perf-rig-", ignore_cleanup_errors=True))
        )
        kernel = folder / "source" / kernel_file("geglu")
        kernel.parent.mkdir(parents=True)
        kernel.write_text(scripted.kernel_source(seconds=0.4))
        parts = {"one": kernel_file("swiglu"), "other": "src/liger_kernel/ops/backends/_triton/swiglu.py"}
        kernel.with_stem("swiglu").write_text(scripted.kernel_source(seconds=0.4, parts=parts))
        github = stack.enter_context(github_on_loopback(folder / "source"))
        # Every thread finds the same diff, and the bot opens none that is open already.
        github.observers.append(lambda _: [setattr(each, "is_open", False) for each in github.pull_requests[-6:]])
        store = Store(folder, database_url)
        stack.callback(store.engine.dispose)
        fill(store, github)

        balancer = stack.enter_context(_Balancer(("127.0.0.1", 0), socketserver.BaseRequestHandler))
        threading.Thread(target=balancer.serve_forever, daemon=True).start()
        stack.callback(balancer.shutdown)
        url = f"http://127.0.0.1:{balancer.server_address[1]}"
        github.webhook_url = f"{url}/webhook"

        cluster = Cluster(folder, copies)
        stack.callback(cluster.close)
        shared = settings_for(github) | {"public_url": url, "launcher": "command", "launch_command": cluster.command}
        shared |= {"database_url": database_url or "", "jobs_per_person": 1000, "gpus_per_person": 100, **settings}
        # Replicas share the database and nothing else.
        folders = [folder / f"replica-{number}" if database_url else folder for number in range(replicas)]
        balancer.replicas = bots = [
            Replica(main, shared | {"data_folder": own}, folder / f"{own.name}.log") for own in folders
        ]
        for bot in bots:
            stack.callback(bot.kill)
        running = Rig(github, store, cluster, bots)
        running.wait_until_ready()
        yield running
