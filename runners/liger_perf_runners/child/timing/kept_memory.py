"""What an op holds from forward to backward. A model holds that once for each layer, which a call's peak hides."""

import torch

from liger_perf_runners.child.ops.calls import Call, saved_for, stashed_for
from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.lab.readings import OWN_TENSORS


def kept_for_backward(case: Case, call: Call) -> dict[str, int]:
    """Bytes, by the input or output that they belong to. Nothing for a loss, whose backward follows at once."""
    call.forward()
    if all(each.numel() * case.width <= case.main.elements for each in call.outputs if each.requires_grad):
        return {}
    names = {each.untyped_storage(): f"output {index}" for index, each in enumerate(call.outputs)}
    names |= {each.untyped_storage(): f"input {at}" for at, each in enumerate(call.args) if torch.is_tensor(each)}
    held = [*saved_for(call.outputs), *(each for its in stashed_for(call.outputs).values() for each in its)]
    kept = {OWN_TENSORS: 0}
    for storage in {each.untyped_storage() for each in held}:
        name = names.get(storage, OWN_TENSORS)
        kept[name] = kept.get(name, 0) + storage.nbytes()
    return kept
