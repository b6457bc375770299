import signal
import subprocess

from typer.testing import CliRunner

from liger_perf_runners.cli import app


def in_this_process(*words, typed=None):
    """Runs `liger-perf` without importing torch once more."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        done = CliRunner().invoke(app, list(map(str, words)), typed, catch_exceptions=False)
    finally:
        signal.signal(signal.SIGTERM, handler)
    return subprocess.CompletedProcess(words, done.exit_code, done.stdout, done.stderr)
