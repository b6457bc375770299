"""An op in plain PyTorch, to call on any of its cases: its definition, or else its benchmark script's provider."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from itertools import islice, permutations, product
from types import ModuleType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from liger_perf_runners.child.ops.calls import Op
from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.recording.script_calls import find_op
from liger_perf_runners.child.toolchain.torch_internals import tree_leaves, tree_map
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.cases.case import Case, TensorSpec
from liger_perf_workflows.cases.definition import PytorchVersion
from liger_perf_workflows.record import Refusal

_MOST_READINGS = 8


def defined_op(pytorch: PytorchVersion, case: Case) -> Op | None:
    if (places := pytorch.places_in(case)) is None:
        return None
    function = eval(f"({pytorch.functions[case.op]})", _scope(pytorch.source))
    return lambda *args: function(**{name: args[place] for name, place in places.items()})


@cache
def _scope(source: str) -> dict[str, Any]:
    # torch.compile finds a function's globals by its module's name.
    name = f"pytorch_version_{abs(hash(source))}"
    module = sys.modules[name] = ModuleType(name)
    exec(f"{source}\nimport torch\nimport torch.nn.functional as F", vars(module))
    return vars(module)


def required_op(pytorch: PytorchVersion, case: Case) -> Op:
    if op := defined_op(pytorch, case):
        return op
    raise Refusal("The op's PyTorch version doesn't cover this call's arguments.")


class PytorchOps:
    def __init__(self, pytorch: PytorchVersion, task: ChildTask, version: Version, kernel: str) -> None:
        self._pytorch, self._task, self._version, self._kernel = pytorch, task, version, kernel

    def of(self, case: Case) -> list[Op]:
        """Several, where shapes don't tell which of the script's tensors is which argument."""
        if op := defined_op(self._pytorch, case):
            return [op]
        scripted, readings = self._scripted
        return readings if scripted and _flags(scripted) == _flags(case) else []

    def may_round_to_16_bits(self, case: Case) -> bool:
        """A script's provider may cast to the script's dtype, whatever it is given."""
        return not defined_op(self._pytorch, case) and bool(self._scripted[0] and self._scripted[0].has_half)

    @cached_property
    def _scripted(self) -> tuple[Case | None, list[Op]]:
        if not self._pytorch.or_the_script:
            return None, []
        # Most scripts have no PyTorch version of the op alone, and some don't run.
        with suppress(Exception, SystemExit):
            self._version.activate()
            plan, _, call = find_op(self._task, self._version, self._kernel)
            forward = plan.forward_of(plan.x_values[0], plan.pytorch_provider, self._task)
            with _Inputs() as inputs:
                forward()
            given = {place: arg for place, arg in enumerate(call.args) if torch.is_tensor(arg)}
            if all(arg.is_leaf for arg in given.values()):
                readings = islice(_pairings(list(inputs.found.values()), given), _MOST_READINGS)
                return call.case(""), [_swapping(forward, reading) for reading in readings]
        return None, []


def _flags(case: Case) -> list[object]:
    return [case.op, *(TensorSpec if isinstance(arg, TensorSpec) else arg for arg in case.args)]


def _pairings(inputs: list[torch.Tensor], given: dict[int, torch.Tensor]) -> Iterator[list[tuple[torch.Tensor, int]]]:
    """Each way to give every tensor that the provider reads the place of an argument like it."""

    def kind(tensor: torch.Tensor) -> object:
        return tensor.shape, tensor.dtype, tensor.requires_grad

    kinds = list(dict.fromkeys(map(kind, (*inputs, *given.values()))))
    own = [[each for each in inputs if kind(each) == its] for its in kinds]
    places = [[place for place, each in given.items() if kind(each) == its] for its in kinds]
    if list(map(len, own)) == list(map(len, places)):
        for chosen in product(*map(permutations, places)):
            yield [pair for tensors, its in zip(own, chosen, strict=True) for pair in zip(tensors, its, strict=True)]


def _swapping(forward: Callable[[], Any], pairs: list[tuple[torch.Tensor, int]]) -> Op:
    def call(*args: Any) -> Any:
        with _Swap({id(tensor): args[place] for tensor, place in pairs}):
            return forward()

    return call


class _Inputs(TorchFunctionMode):
    """Finds the tensors that some code reads and doesn't make itself."""

    def __init__(self) -> None:
        super().__init__()
        self.found: dict[int, torch.Tensor] = {}
        self._made: dict[int, torch.Tensor] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        read = (each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each))
        self.found |= {id(each): each for each in read if id(each) not in self._made}
        result = func(*args, **kwargs or {})
        self._made |= {id(each): each for each in tree_leaves(result) if torch.is_tensor(each)}
        return result


class _Swap(TorchFunctionMode):
    def __init__(self, by_identity: dict[int, torch.Tensor]) -> None:
        super().__init__()
        self._by_identity, self._device = by_identity, next(iter(by_identity.values())).device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map(lambda each: self._by_identity.get(id(each), each), (args, kwargs or {}))
        # A dry run's script builds its tensors on no real device.
        return func(*args, **kwargs | ({"device": self._device} if "device" in kwargs else {}))
