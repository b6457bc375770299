"""What a commit may do and a variant may not: rename the op's arguments, and work by other means than Triton."""

import inspect
import re

import torch

from liger_perf_runners.worker.judging.messages import Answer
from liger_perf_runners.worker.versions import Version
from liger_perf_workflows.cases import Case


class AnotherCommit:
    def __init__(self, original: Version) -> None:
        self._original = original

    def in_the_originals_terms(
        self, case: Case, version: Version, answer: Answer, tensors: dict[str, torch.Tensor]
    ) -> tuple[Answer, dict[str, torch.Tensor]]:
        old_names = dict(zip(_parameters(case, version), _parameters(case, self._original), strict=False))

        def old(name: str) -> str:
            return re.sub(r"`(\w+)`", lambda found: f"`{old_names.get(found[1], found[1])}`", name)

        kept = {
            kind: set(map(old, getattr(answer.habits, kind))) for kind in ("overwritten", "overrun", "unrepeatable")
        }
        habits = answer.habits.model_copy(update={**kept, "without_triton": set(), "streams": 0})
        described = {old(name): words for name, words in answer.tensors.items()}
        renamed = {old(name): tensor for name, tensor in tensors.items()}
        spreads = {old(name): spread for name, spread in answer.spreads.items()}
        return answer.model_copy(update={"tensors": described, "habits": habits, "spreads": spreads}), renamed


def _parameters(case: Case, version: Version) -> list[str]:
    return [name for name in inspect.signature(getattr(version.module, case.op).forward).parameters if name != "ctx"]
