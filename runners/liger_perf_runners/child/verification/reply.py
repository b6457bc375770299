"""The variant's reply to one order, read from the channel as it is needed."""

from collections.abc import Iterator
from functools import cached_property

import torch

from liger_perf_runners.child.verification.channel import Channel
from liger_perf_runners.child.verification.playing import runs
from liger_perf_runners.child.verification.playing.messages import Answer, Fetch
from liger_perf_workflows.record import Refusal


class Reply:
    def __init__(self, channel: Channel, device: str) -> None:
        self._channel, self._device = channel, device
        self._kept: dict[str, torch.Tensor] | None = None

    @cached_property
    def answer(self) -> Answer:
        answer = self._channel.receive(Answer)
        if answer.crash:
            raise Refusal(f"liger-perf itself failed while it ran the variant: {answer.crash}")
        return answer

    def keep(self) -> dict[str, torch.Tensor]:
        self._kept = dict(self.tensors())
        return self._kept

    def tensors(self) -> Iterator[tuple[str, torch.Tensor]]:
        """One at a time, since all may not fit. Unless they are kept, that can be done only once."""
        if self._kept is not None:
            yield from self._kept.items()
            return
        outlines = self.answer.tensors
        self._channel.send(Fetch(names=list(outlines)))
        for name, outline in outlines.items():
            yield name, self._channel.receive_into(runs.empty_like(outline, self._device))

    def drop(self) -> None:
        if self.answer and self._kept is None:
            self._channel.send(Fetch(names=[]))
