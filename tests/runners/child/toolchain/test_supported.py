import pytest
import torch
import triton

from liger_perf_runners.child.toolchain.supported import check_versions


@pytest.mark.parametrize(
    ("library", "version", "supported"),
    [(torch, "2.9.1+cu128", "2.11 to 2.13"), (torch, "2.14.0a0+git1", "2.11 to 2.13"), (triton, "3.7.0", "triton 3.6")],
)
def test_another_release_is_refused_with_the_range(monkeypatch, library, version, supported):
    check_versions()
    monkeypatch.setattr(library, "__version__", version)
    with pytest.raises(SystemExit, match=supported):
        check_versions()
