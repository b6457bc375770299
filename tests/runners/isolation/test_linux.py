"""Isolation and verification on a Python that lacks the newer system calls' wrappers, as conda's does."""

import os
import select
import subprocess
import sys

import pytest

from liger_perf_runners.child.verification.channel import Channel
from liger_perf_runners.isolation.linux import open_process, unshrinkable_memory
from liger_perf_runners.isolation.memory_limit import wait_within


@pytest.fixture(autouse=True)
def without_wrappers(monkeypatch):
    for name in ("os.memfd_create", "os.MFD_ALLOW_SEALING", "os.pidfd_open", "fcntl.F_ADD_SEALS"):
        monkeypatch.delattr(name, raising=False)


def test_shared_memory_cannot_be_cut_short():
    with os.fdopen(unshrinkable_memory("test", 8192), "r+b") as file:
        with pytest.raises(PermissionError):
            file.truncate(4096)
        assert file.read() == bytes(8192)


def test_a_process_is_seen_to_end_and_not_before():
    with (
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process,
        os.fdopen(open_process(process.pid), "rb") as ended,
    ):
        assert not select.select([ended], [], [], 0)[0]
        process.stdin.close()
        assert select.select([ended], [], [], 60)[0]


def test_a_process_within_its_memory_limit_ends_with_its_own_status():
    process = os.posix_spawn(sys.executable, [sys.executable, "-S", "-c", "raise SystemExit(7)"], os.environ)
    assert os.waitstatus_to_exitcode(wait_within(process, 2**60)) == 7


def test_the_judge_can_open_a_line_to_the_contender():
    judge, contender = Channel.pair()
    judge._memory[:2] = b"ok"
    assert contender._memory[:2] == b"ok"
    judge.close()
    contender.close()
