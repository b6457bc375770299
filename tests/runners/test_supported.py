import tomllib
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement

from fixtures import ROOT
from liger_perf_runners import supported

RUNNER = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["runner"]
DECLARED = {each.name: each.specifier for each in map(Requirement, RUNNER)}


@pytest.mark.parametrize(
    ("library", "release"),
    [
        *(("torch", f"2.{minor}.1+cu128") for minor in range(9, 16)),
        *(("triton", f"3.{minor}.0") for minor in (5, 6, 7)),
    ],
)
def test_a_runner_starts_with_just_the_releases_that_pip_may_install(monkeypatch, library, release):
    monkeypatch.setattr(supported, "version", lambda name: release if name == library else version(name))
    assert (f"{library} {release} is installed, but" in supported.unsupported()) == (release not in DECLARED[library])


def test_the_triton_under_test_is_the_oldest_and_the_newest_that_is_declared():
    assert [f"3.{minor}" for minor in range(20) if f"3.{minor}.0" in DECLARED["triton"]] == [version("triton")[:3]]
