"""The longest sequence that fits, by running steps. The peaks so far only choose which length to try next."""

import time
from collections.abc import Callable

import torch

from liger_perf_runners.child.models.building import tokens_for
from liger_perf_runners.child.toolchain.failures import is_out_of_memory
from liger_perf_runners.child.training.trainer import Trainer
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.lab.model_experiments import FindLongest, Longest

_SECONDS = 12
_GRAIN = 128
_CLOSE_ENOUGH = 1.06
_BOLDEST = 4
# Of the GPU's memory. The allocator wastes the rest.
_USABLE = 0.93


def find_longest(experiment: FindLongest, task: ChildTask) -> Longest:
    training = experiment.training.model_copy(update={"compiled": False})
    trainer, capacity = Trainer(task, training, experiment.liger, None), torch.cuda.mem_get_info()[1]

    def share_of_memory(length: int) -> float | None:
        trainer.model.zero_grad()
        trainer.tokens = tokens_for(trainer.model, training.batch_size, length)
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        try:
            trainer.step()
        except RuntimeError as error:
            if is_out_of_memory(str(error)):
                return None
            raise
        return torch.cuda.max_memory_allocated() / capacity

    # The first step compiles, and makes the optimizer's state.
    share_of_memory(training.seq_len)
    deadline = time.monotonic() + _SECONDS
    limit = max(training.model.longest_sequence or 2**20, training.seq_len)
    return search(share_of_memory, training.seq_len, limit, lambda: time.monotonic() < deadline)


def search(
    share_of_memory: Callable[[int], float | None], start: int, limit: int, has_time: Callable[[], bool]
) -> Longest:
    if (first := share_of_memory(start)) is None:
        return Longest(fits=0, fails=start)
    shares, fails = {start: first}, None
    while has_time() and (fits := max(shares)) < limit and (fails is None or fails > fits * _CLOSE_ENOUGH):
        aim = min(max(_where_it_fills(shares), fits * _CLOSE_ENOUGH), fits * _BOLDEST)
        if fails and aim * _CLOSE_ENOUGH > fails:
            aim = (fits + fails) / 2
        if (length := min(max(int(aim) // _GRAIN * _GRAIN, fits + _GRAIN), limit)) >= (fails or limit + 1):
            break
        if (share := share_of_memory(length)) is None:
            fails = length
        else:
            shares[length] = share
    return Longest(fits=max(shares), fails=fails)


def _where_it_fills(shares: dict[int, float]) -> float:
    """On the line through the two longest."""
    (shorter, less), (longer, more) = sorted(shares.items())[-2:] if len(shares) > 1 else [*shares.items()] * 2
    return longer + (_USABLE - more) * (longer - shorter) / (more - less) if more > less else 2 * longer
