"""What is needed of torch beyond its public API."""

from typing import Any

import torch
import torch._functorch.config
import torch._inductor.config
from torch._decomp import decomposition_table
from torch._dynamo import symbolic_convert
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

__all__ = ["TorchDispatchMode", "tree_leaves", "tree_map"]


def forget_traced_modules() -> None:
    """Dynamo finds a function's globals by its module's name, and remembers the answer."""
    symbolic_convert._import_module.cache_clear()


def keep_recompiling() -> None:
    """Past its limit, torch.compile would run a function eagerly and say nothing."""
    torch._dynamo.config.recompile_limit = 1000


def ignore_cached_graphs() -> None:
    torch._inductor.config.fx_graph_cache = False
    torch._functorch.config.enable_autograd_cache = False


def decomposed(operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Its result by way of simpler operators, or `NotImplemented`."""
    if (result := operator.decompose(*args, **kwargs)) is not NotImplemented:
        return result
    return decomposition_table[operator](*args, **kwargs) if operator in decomposition_table else NotImplemented


def launch_a_tiny_kernel() -> None:
    torch.cuda._sleep(1)


def gpu_events(finished_profile: Any) -> list[Any]:
    return [event for event in finished_profile.profiler.kineto_results.events() if event.device_type().name == "CUDA"]
