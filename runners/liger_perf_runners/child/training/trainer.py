"""A model, its optimizer and one batch."""

from typing import Any

import torch

from liger_perf_runners.child.models.building import build, patch_function, tokens_for
from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.toolchain.autotuning import tune_briefly
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.cases.model import Training
from liger_perf_workflows.patch import Patch

# High enough to move 16-bit weights, so that a wrong gradient shows in the next losses.
_LEARNING_RATE = 1e-4


class Trainer:
    def __init__(self, task: ChildTask, training: Training, liger: bool, patch: Patch | None) -> None:
        self.model = build(training, task.device)
        if liger:
            tune_briefly()
            Version(task, None, patch)
            # As transformers' own Trainer does it.
            patch_function(training.model.model_type)(model=self.model)
        self._forward: Any = torch.compile(self.model) if training.compiled else self.model
        self._optimizer = torch.optim.AdamW(self.model.parameters(), lr=_LEARNING_RATE, fused=True)
        self.tokens = tokens_for(self.model, training.batch_size, training.seq_len)

    def step(self) -> float:
        """Reading the loss waits for the GPU."""
        self._optimizer.zero_grad()
        loss = self._forward(input_ids=self.tokens, labels=self.tokens).loss
        loss.backward()
        self._optimizer.step()
        return float(loss.detach())

    @property
    def state(self) -> list[torch.Tensor]:
        moments = (each for state in self._optimizer.state.values() for each in state.values())
        return [*self.model.parameters(), *self.model.buffers(), *moments]

    @property
    def state_bytes(self) -> int:
        return sum(each.nbytes for each in self.state)
