import signal

import pytest

from tests.guard.repositories import Repository


@pytest.fixture
def repo(toy, cache):
    # The commands run in this process, and each takes over the signal.
    handler = signal.getsignal(signal.SIGTERM)
    yield Repository(toy)
    signal.signal(signal.SIGTERM, handler)
