"""A provider may pass its check and still run out of GPU memory later."""

import pytest
import torch

from liger_perf_runners.child.experiments.compare_providers import read_those_that_fit
from liger_perf_workflows.lab.readings import Reading

PEAKS = {"liger": 20, "pytorch": 90, "torch_compile": 30}


class SmallGpu:
    def __init__(self, room_to_inspect, room_to_time):
        self.room_to_inspect, self.room_to_time = room_to_inspect, room_to_time

    def inspect(self, peak, compiled):
        if peak > self.room_to_inspect:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return Reading(peak_bytes=peak)

    def time(self, contenders, readings, rounds):
        if max(contenders[name] for name in readings) > self.room_to_time:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return readings


@pytest.mark.parametrize(
    ("room_to_inspect", "room_to_time", "timed", "named"),
    [
        (100, 100, set(PEAKS), set()),
        (50, 100, {"liger", "torch_compile"}, {"pytorch"}),
        (100, 50, {"liger", "torch_compile"}, {"pytorch"}),
        (100, 25, {"liger"}, {"pytorch", "torch_compile"}),
        (100, 10, set(), set(PEAKS)),
        (10, 100, set(), set(PEAKS)),
    ],
)
def test_a_provider_that_runs_out_of_memory_is_named_and_the_rest_timed(room_to_inspect, room_to_time, timed, named):
    readings, left_out = read_those_that_fit(SmallGpu(room_to_inspect, room_to_time), PEAKS, rounds=8)
    assert set(readings) == timed
    assert left_out == dict.fromkeys(named, "OutOfMemoryError: CUDA out of memory.")
