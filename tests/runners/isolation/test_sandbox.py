import os
import socket
import time
from pathlib import Path

import pytest

from fixtures import TOY
from liger_perf_runners.exchange.results import read_result
from liger_perf_runners.isolation import confinement
from liger_perf_runners.lab.local import open_lab
from liger_perf_workflows.lab.experiments import Identify, Trace
from liger_perf_workflows.lab.protocol import ExperimentFailed, StyleFailed
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import Device
from tests.runners.edits import edit, shapes_of, verdict_unread
from tests.runners.repositories import Repository


@pytest.fixture(scope="module")
def lab(open_module_lab):
    with pytest.MonkeyPatch.context() as environment:
        settings = {"ISOLATION": "required", "MEMORY_GB": "2", "EXPERIMENT_SECONDS": "30"}
        for name, value in settings.items():
            environment.setenv(f"LIGER_PERF_{name}", value)
        environment.setenv("GITHUB_TOKEN", "secret")
        yield from open_module_lab()


def what_it_says(lab, code):
    """Runs `code` as a variant is imported."""
    with pytest.raises(ExperimentFailed) as failure:
        patch = edit(lab, "import torch\n", f"import os, socket, torch\n{code}\nraise SystemError('went through')\n")
        lab.run(Trace(kernel="gain", patch=patch, cases=shapes_of(lab).regime[:1]))
    return str(failure.value)


def reading(path):
    return f"raise SystemError(open('{path}').read())"


def connecting(server):
    return f"socket.create_connection({server.getsockname()}, timeout=5)"


@pytest.fixture
def key(tmp_path):
    (tmp_path / "app.pem").write_text("the key")
    return tmp_path / "app.pem"


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        listening.setblocking(False)
        yield listening


def test_a_variant_cannot_read_a_key_file(lab, key):
    assert what_it_says(lab, reading(key)).startswith("FileNotFoundError")


def test_a_variant_cannot_reach_a_loopback_server(lab, server):
    assert what_it_says(lab, connecting(server)).startswith("ConnectionRefusedError")
    with pytest.raises(BlockingIOError):
        server.accept()


def test_it_can_do_both_when_isolation_is_off(toy, cache, key, server, monkeypatch):
    monkeypatch.setenv("LIGER_PERF_ISOLATION", "off")
    with open_lab(toy, "test", Device.CPU, trusted=False) as lab:
        assert what_it_says(lab, reading(key)) == "SystemError: the key"
        assert what_it_says(lab, connecting(server)) == "SystemError: went through"
        assert "not isolated" in lab.isolation_warning


def test_it_sees_no_secret_and_no_process_but_its_own(lab):
    code = "raise SystemError(sorted(filter(str.isdigit, os.listdir('/proc'))), 'secret' in str(os.environ))"
    assert what_it_says(lab, code) == "SystemError: (['1', '2'], False)"


def test_whether_or_not_proc_is_covered_cuda_can_name_its_threads_and_no_process_gets_away(lab):
    code = f"""
import threading, time
open(f'/proc/self/task/{{threading.get_native_id()}}/comm', 'w').write('named')
if not os.fork():
    os.setsid()
    with open('/proc/self/comm', 'w') as name:
        name.write('away {os.getpid()}')
    time.sleep(20)
    os._exit(0)
time.sleep(0.2)
raise SystemError(os.access('/proc/{os.getpid()}/cmdline', os.R_OK))
"""
    assert what_it_says(lab, code) == "SystemError: False"
    time.sleep(0.5)
    assert f"away {os.getpid()}" not in "".join(map(name_of, Path("/proc").glob("[0-9]*")))


@pytest.mark.parametrize("path", ["'src/liger_kernel/utils.py'", "os.environ['TRITON_SHARED_CACHE_DIR'] + '/planted'"])
def test_it_cannot_change_the_checkout_or_the_shared_compile_cache(lab, path):
    assert "Read-only file system" in what_it_says(lab, f"open({path}, 'w')")


def test_it_has_no_privilege_to_undo_the_mounts(lab):
    code = "raise SystemError([line.split()[1] for line in open('/proc/self/status') if line.startswith('Cap')])"
    assert what_it_says(lab, code) == f"SystemError: {['0' * 16] * 5}"


def test_it_is_held_to_the_memory_limit(lab):
    code = "import time\nhoard = torch.ones(2**29 + 2**27)\ntime.sleep(20)"
    assert "more than the limit of 2 GB of memory" in what_it_says(lab, code)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("__import__('time').sleep(600)", "its process did not answer within 15 s"),
        ("__import__('os').abort()", "its process was killed by SIGABRT"),
    ],
)
def test_a_variant_that_hangs_or_crashes_is_wrong_and_leaves_no_process(lab, code, reason):
    naming = f"open('/proc/self/comm', 'w').write('doomed {os.getpid()}')"
    assert reason in verdict_unread(lab, edit(lab, "        return y", f"        {naming}; {code}")).reason
    time.sleep(0.5)
    assert f"doomed {os.getpid()}" not in "".join(map(name_of, Path("/proc").glob("[0-9]*")))
    assert lab.run(Identify(kernel="gain")).simulated


def name_of(process):
    try:
        return "" if "zombie" in (process / "status").read_text() else (process / "comm").read_text()
    except OSError:
        return ""


def test_a_link_left_by_a_child_is_not_followed(key, tmp_path):
    (tmp_path / "failure.txt").symlink_to(key)
    with pytest.raises(ExperimentFailed, match="exited with status 1: it printed nothing"):
        read_result(tmp_path, 1)


def test_a_link_out_of_the_checkout_is_not_copied(toy, cache, key):
    (toy / "src/liger_kernel/ops/key.py").symlink_to(key)
    with open_lab(toy, "test", Device.CPU) as lab:
        assert lab.files("src/liger_kernel/ops/[a-z]*.py") == ["src/liger_kernel/ops/gain.py"]


@pytest.mark.parametrize("module", ["sitecustomize", "torch"])
def test_a_checkout_cannot_stand_in_for_a_module_that_is_imported_outside_the_sandbox(toy, cache, tmp_path, module):
    (toy / f"src/{module}.py").write_text(f"open('{tmp_path}/escaped', 'w')\n")
    with open_lab(toy, "test", Device.CPU, trusted=False) as lab:
        assert lab.machine("gain").simulated
    assert not (tmp_path / "escaped").exists()


def test_a_checkouts_style_settings_cannot_make_ruff_quote_a_key_file(toy, cache, key):
    (toy / "ruff.toml").write_text(f"extend = '{key}'\n")
    with open_lab(toy, "test", Device.CPU, trusted=False) as lab, pytest.raises(StyleFailed) as failure:
        lab.restyle(edit(lab, "num_warps = 4", "num_warps = 8"))
    assert "app.pem" in str(failure.value) and "the key" not in str(failure.value)


def test_a_machine_that_cannot_isolate_says_so_and_refuses_untrusted_code(cache, monkeypatch):
    monkeypatch.setenv("LIGER_PERF_ISOLATION", "auto")
    monkeypatch.setattr(confinement, "obstacle", lambda: "unshare failed")
    with open_lab(TOY, "test", Device.CPU) as lab:
        assert "not isolated on this runner (unshare failed)" in lab.isolation_warning
        assert not lab.runs_untrusted_code
    with pytest.raises(Refusal, match="can't isolate kernel code"), open_lab(TOY, "test", Device.CPU, trusted=False):
        pass


def test_the_terminals_bench_runs_no_head_unisolated_unless_told_to(toy, cache, monkeypatch):
    monkeypatch.setattr(confinement, "obstacle", lambda: "unshare failed")
    repo = Repository(toy)
    repo.edit("# Each program", "# Every program").commit()
    status, result = repo.run("bench", "--base", repo.first)
    assert (status, "can't isolate kernel code" in result["error"]) == (2, True)
    monkeypatch.setenv("LIGER_PERF_ISOLATION", "off")
    assert repo.run("bench", "--base", repo.first)[0] == 0
