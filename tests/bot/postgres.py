"""A real PostgreSQL server of its own, on loopback."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.bot.tools import require

# PostgreSQL refuses to run as root.
_AS_USER = {"user": "nobody"} if os.geteuid() == 0 else {}


class Server:
    def __init__(self, folder, durable):
        self._folder, self._numbers = folder, itertools.count()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        options = ["--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-locale"]
        subprocess.run([_program("initdb"), *options, "data"], cwd=folder, check=True, capture_output=True, **_AS_USER)
        self._options = ["-h", "127.0.0.1", "-p", str(self._port), "-k", "", *([] if durable else ["-F"])]
        self.start()

    def start(self):
        with (self._folder / "log").open("ab") as log:
            command = [_program("postgres"), "-D", "data", *self._options]
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log, **_AS_USER)
        while True:
            try:
                return psycopg.connect(self._url("postgres")).close()
            except psycopg.OperationalError:
                assert self._process.poll() is None, (self._folder / "log").read_text()
                time.sleep(0.05)

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait()

    def new_database(self):
        name = f"liger_perf_{next(self._numbers)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, database):
        return f"postgresql://postgres@127.0.0.1:{self._port}/{database}"


@contextmanager
def postgresql(durable=False):
    with tempfile.TemporaryDirectory(prefix="liger-perf-postgresql-") as folder:
        if _AS_USER:
            shutil.chown(folder, _AS_USER["user"])
        server = Server(Path(folder), durable)
        try:
            yield server
        finally:
            server.stop()


def _program(name):
    found = shutil.which(name) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None)
    return require(found, f"PostgreSQL's `{name}` (on Debian or Ubuntu: apt-get install postgresql)")
