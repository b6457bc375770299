"""What users install: a wheel, or a git URL. The demo then runs from outside the checkout."""

import os
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from fixtures import ROOT


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def as_wheel(clone):
    run(sys.executable, "-m", "build", "--wheel", cwd=clone)
    return str(next(clone.glob("dist/*.whl")))


def as_git_url(clone):
    run("git", "init", cwd=clone)
    run("git", "add", "--all", cwd=clone)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "--message=All", cwd=clone)
    return f"git+{clone.as_uri()}"


def installed(package, prefix, environment):
    """All that it puts into a new environment, but for pip's own bookkeeping."""
    venv.create(prefix, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", prefix / "bin/python"]
    run(*pip, "install", "--no-deps", "--no-compile", package, env=environment)
    files = [*prefix.glob("lib/*/site-packages/**/*"), *prefix.glob("bin/liger-perf*")]
    return {
        str(file.relative_to(prefix)): file.read_bytes().replace(bytes(prefix), b"")
        for file in files
        if file.is_file() and file.name not in ("RECORD", "direct_url.json")
    }


def test_a_wheel_and_a_git_url_install_the_same_and_it_runs_the_demo(toy, shared_cache, tmp_path):
    clone, prefix = tmp_path / "clone", tmp_path / "venv"
    for name in run("git", "ls-files", "-z", cwd=ROOT).split("\0")[:-1]:
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, clone / name)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["LIGER_PERF_CACHE"] = shared_cache
    from_git = installed(as_git_url(clone), tmp_path / "twin", environment)
    assert "bin/liger-perf" in from_git and installed(as_wheel(clone), prefix, environment) == from_git
    shutil.rmtree(clone)
    run(sys.executable, "-m", "compileall", "-q", prefix / "lib")
    # Borrows torch and the other dependencies. A folder named this way isn't searched for editable installs.
    own_packages = Path(sysconfig.get_path("purelib", vars={"base": prefix}))
    (own_packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    (prefix / "bin/ruff").symlink_to(Path(sys.executable).with_name("ruff"))

    place = {"cwd": tmp_path, "env": environment}
    assert run(prefix / "bin/python", "-c", "import liger_perf_bot as b; print(b.__file__)", **place).startswith(
        str(prefix)
    )
    demo = ["demo", "/liger-perf optimize gain scope=backward variants=1", "--yes", "--device", "cpu", "--repo", toy]
    shown = run(prefix / "bin/liger-perf-bot", *demo, **place)
    assert shown.count("maintainer reacts with 👍") == 2
    assert 'infer_device_arch() == "hopper"' in shown.rpartition("diff --git")[2]
