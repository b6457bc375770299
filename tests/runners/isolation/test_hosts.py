"""The sandbox and `doctor` on hosts unlike this one: in NVIDIA's containers, and straight after a boot."""

import json
import os
import subprocess
import sys

import pytest

from fixtures import ROOT
from liger_perf_runners.isolation import driver
from liger_perf_runners.lab.local import open_lab
from liger_perf_workflows.request import Device

COVERED = ["unshare", "-Urm", "sh", "-c", 'mount -t tmpfs tmpfs /proc/driver && exec "$@"', "-"]


def in_a_container(*words, **options):
    return subprocess.run([*COVERED, sys.executable, "-m", *words], capture_output=True, text=True, **options)


def test_the_sandbox_holds_where_part_of_proc_is_covered():
    wanted = "key_file or loopback or checkout_or_the or privilege or memory_limit or covered or abort"
    tests = ["tests/runners/isolation/test_sandbox.py", "-q", "-p", "no:cacheprovider", "-k", wanted]
    done = in_a_container("pytest", *tests, cwd=ROOT)
    assert (done.returncode, "9 passed" in done.stdout) == (0, True), done.stdout
    assert "no PID namespace" in in_a_container("liger_perf_runners", "doctor", "--device", "cpu", "--json").stdout


@pytest.fixture
def gpu_host(tmp_path, monkeypatch):
    """A driver whose first call makes a device, and a torch for CUDA 13."""
    device = tmp_path / "nvidia-uvm"
    source = f'#include <fcntl.h>\nint cuInit(int flags) {{ open("{device}", O_CREAT, 0600); return 0; }}'
    build = ["gcc", "-shared", "-fPIC", "-o", tmp_path / "libcuda.so.1", "-x", "c", "-"]
    subprocess.run(build, input=source, text=True, check=True)
    monkeypatch.setattr(driver, "_MEMORY_DEVICE", device)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    return device


def test_cuda_is_started_once_outside_the_sandbox_after_a_boot(gpu_host, toy, cache):
    with open_lab(toy, "test", Device.CPU):
        assert not gpu_host.exists()
    with open_lab(toy, "test", Device.CUDA):
        assert gpu_host.exists()


@pytest.mark.parametrize(
    ("release", "compiler", "faults"), [("580.65", "gcc", []), ("550.54", "false", ["C compiler", "driver"])]
)
def test_doctor_checks_the_compiler_and_the_driver(gpu_host, tmp_path, release, compiler, faults):
    files = {"torch-2.11.0.dist-info/METADATA": "Name: torch\nVersion: 2.11.0\n", "torch/version.py": "cuda = '13.0'"}
    for name, content in (files | {"nvidia-smi": f"#!/bin/sh\necho {release}"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
        (tmp_path / name).chmod(0o755)
    first = {name: os.pathsep.join([str(tmp_path), os.environ.get(name, "")]) for name in ("PATH", "PYTHONPATH")}
    command = [sys.executable, "-m", "liger_perf_runners", "doctor", "--json"]
    done = subprocess.run(command, env=os.environ | first | {"CC": compiler}, capture_output=True)
    assert [each["subject"] for each in json.loads(done.stdout) if each["fix"]] == faults
    assert done.returncode == bool(faults)
