"""A model, its optimizer and one batch."""

from functools import partial
from typing import Any

import torch

from liger_perf_backend.backend import liger_perf
from liger_perf_backend.registry import Registry, unsealed
from liger_perf_runners.child.models.building import build, patch_function, tokens_for
from liger_perf_runners.child.ops.identify import real_gpu
from liger_perf_runners.child.ops.launches import precompile
from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.toolchain.autotuning import tune_briefly
from liger_perf_runners.child.toolchain.compiler import Compiler
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.cases.model import Training
from liger_perf_workflows.patch import Patch

# High enough to move 16-bit weights, so that a wrong gradient shows in the next losses.
_LEARNING_RATE = 1e-4


class Trainer:
    def __init__(
        self,
        task: ChildTask,
        training: Training,
        liger: bool,
        patch: Patch | None,
        registry: list[dict[str, Any]] | None = None,
    ) -> None:
        self.model = build(training, task.device)
        if liger:
            tune_briefly(partial(precompile, Compiler(task.simulated or real_gpu())))
            Version(task, None, patch)
            # As transformers' own Trainer does it.
            patch_function(training.model.model_type)(model=self.model)
        self._loss: Any = lambda tokens: self.model(input_ids=tokens, labels=tokens).loss
        if registry is not None:
            for record in registry:
                Registry(task.folder / "registry").add(unsealed(record))
            self._loss = torch.compile(
                self._loss, backend=liger_perf, options={"registry": str(task.folder / "registry")}
            )
        elif training.compiled:
            self._loss = torch.compile(self._loss)
        self._optimizer = torch.optim.AdamW(self.model.parameters(), lr=_LEARNING_RATE, fused=True)
        self.tokens = tokens_for(self.model, training.batch_size, training.seq_len)

    def step(self) -> float:
        """Reading the loss waits for the GPU."""
        self._optimizer.zero_grad()
        loss = self._loss(self.tokens)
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
