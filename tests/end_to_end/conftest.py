from contextlib import ExitStack

import pytest

from liger_perf_bot.stand_in import harness
from liger_perf_workflows.request import Device


@pytest.fixture
def start(shared_cache):
    with ExitStack() as stack:

        def start(source, device=Device.CPU, **options):
            environment = {"LIGER_PERF_CACHE": shared_cache, "CUDA_VISIBLE_DEVICES": ""}
            return stack.enter_context(harness(source, device, environment, timeout=400, tick_seconds=0.4, **options))

        yield start
