import pytest

from fixtures import TOY
from liger_perf_runners.lab.local import open_lab
from liger_perf_workflows.request import Device
from tests.runners.repositories import Repository


@pytest.fixture(scope="module")
def open_module_lab(shared_cache):
    """A lab for a whole test file, since opening one copies and compiles the checkout."""

    def opened(source=TOY, device=Device.CPU):
        with pytest.MonkeyPatch.context() as environment:
            environment.setenv("LIGER_PERF_CACHE", shared_cache)
            with open_lab(source, "test", device) as lab:
                yield lab

    return opened


@pytest.fixture(scope="module")
def lab(open_module_lab):
    yield from open_module_lab()


@pytest.fixture
def repo(toy, cache):
    return Repository(toy)
