"""One model's step under plain torch.compile and under the backend, in one process, since neither patches anything."""

import io
import math
import time
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from statistics import median

import torch

from liger_perf_backend.backend import liger_perf
from liger_perf_workflows.judging.speed.ratios import paired

WARM_UP, LEAST_ROUNDS, MOST_ROUNDS = 2, 20, 100
# A target of 1% needs a narrower interval than that.
WIDEST_INTERVAL = 0.008


@dataclass(eq=False)
class Backend:
    """`liger_perf`, or only what it hands over to, with a count of its graphs and of its time to choose."""

    options: dict | None
    then: str = "inductor"
    graphs: int = 0
    seconds_to_choose: float = 0
    said: list[str] = field(default_factory=list)

    def __call__(self, module, inputs):
        self.graphs += 1
        if self.options is not None:
            started = time.perf_counter()
            with redirect_stdout(io.StringIO()) as text:
                liger_perf(module, inputs, self.options | {"explain": True, "then": lambda *_: None})
            self.seconds_to_choose += time.perf_counter() - started
            self.said += [line.removeprefix("liger_perf: ") for line in text.getvalue().splitlines()]
        return torch._dynamo.lookup_backend(self.then)(module, inputs)  # noqa: TID251


def compile_both(model: torch.nn.Module, loss_of: Callable[[], torch.Tensor], options: dict) -> tuple[dict, dict]:
    """The two versions, and a row that says what the backend did."""
    backends = {"plain": Backend(None), "ours": Backend(options)}
    versions = {name: torch.compile(loss_of, backend=its) for name, its in backends.items()}
    for version in versions.values():
        _results(model, version)
        torch.cuda.empty_cache()
    row = {name: {"graphs": its.graphs} for name, its in backends.items()}
    row["ours"]["said"] = backends["ours"].said
    return versions, row


def checked(model: torch.nn.Module, loss_of: Callable[[], torch.Tensor], versions: dict, row: dict) -> dict:
    """The row, with how far each version is from eager PyTorch."""
    loss, gradients = _results(model, loss_of)
    size = _size(gradients)

    def distances(version: Callable[[], torch.Tensor]) -> dict:
        its_loss, its_gradients = _results(model, version)
        off = _size(its.float() - wanted for its, wanted in zip(its_gradients, gradients, strict=True))
        return {"loss_off": abs(its_loss / loss - 1), "gradients_off": off / size}

    return {name: row[name] | distances(version) for name, version in versions.items()}


def _results(model: torch.nn.Module, loss_of: Callable[[], torch.Tensor]) -> tuple[float, list[torch.Tensor]]:
    loss = loss_of()
    return loss.item(), list(torch.autograd.grad(loss, list(model.parameters())))


def _size(tensors: Iterable[torch.Tensor]) -> float:
    return math.hypot(*(each.float().norm().item() for each in tensors))


def timed(model: torch.nn.Module, versions: dict[str, Callable[[], torch.Tensor]], row: dict) -> dict:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    seconds, peaks = {name: [] for name in versions}, {}
    for turn in range(WARM_UP + MOST_ROUNDS):
        for name in sorted(versions, reverse=bool(turn % 2)):
            optimizer.zero_grad()
            torch.cuda.synchronize()
            torch.cuda.reset_peak_memory_stats()
            held, started = torch.cuda.memory_allocated(), time.perf_counter()
            versions[name]().backward()
            optimizer.step()
            torch.cuda.synchronize()
            seconds[name] += [time.perf_counter() - started] * (turn >= WARM_UP)
            peaks[name] = torch.cuda.max_memory_allocated() - held
        if turn + 1 >= WARM_UP + LEAST_ROUNDS:
            speedup = paired(seconds["plain"], seconds["ours"])
            if turn % 2 and speedup.high - speedup.low <= WIDEST_INTERVAL:
                break
    return {
        name: row[name] | {"step_ms": round(1000 * median(its), 2), "above_state_gb": round(peaks[name] / 2**30, 2)}
        for name, its in seconds.items()
    } | {"speedup": [round(each, 3) for each in (speedup.low, speedup.value, speedup.high)]}
