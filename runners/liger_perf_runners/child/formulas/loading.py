"""Imports an op's source, and says where it goes wrong."""

import ast
import importlib
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from liger_perf_runners.child.toolchain.failures import describe
from liger_perf_workflows.lab.formula_experiments import NAMES_A_WIDTH, Installed
from liger_perf_workflows.record import Refusal

FILE = "given_op.py"
_EXAMPLE_ROWS = 8192
_WRAP_IT = "Call it from a `Model` in a file."
_LIBRARIES = (
    str(Path(torch.__file__).parent),
    str(Path(__file__).parents[2]),
    str(Path(inspect.__file__).parent) + "/",
)


def is_the_ops(filename: str) -> bool:
    is_installed = "-packages" in filename and not filename.startswith(_LIBRARIES[:2])
    return is_installed or not filename.startswith((*_LIBRARIES, "<"))


def place_of(frames: traceback.StackSummary) -> str:
    """To start a sentence about the innermost line of the op's own."""
    for frame in reversed(frames):
        if is_the_ops(frame.filename) and "liger_perf" not in frame.filename:
            file = "" if frame.filename.endswith(FILE) else f" of {Path(frame.filename).name}"
            return f"At line {frame.lineno}{file} (`{(frame.line or '')[:100]}`), it"
    return "It"


@contextmanager
def blaming(doing: str) -> Iterator[None]:
    try:
        yield
    except Refusal:
        raise
    except (Exception, SystemExit) as error:
        raise Refusal(
            f"{doing}. {place_of(traceback.extract_tb(error.__traceback__))} raises {describe(error)}"
        ) from error


@contextmanager
def following(see: Callable[..., Any]) -> Iterator[None]:
    """With that as Python's trace function."""
    before = sys.gettrace()
    sys.settrace(see)
    try:
        yield
    finally:
        sys.settrace(before)


def load(source: str, folder: Path) -> ModuleType:
    try:
        code = compile(source, file := folder / FILE, "exec", dont_inherit=True)
    except SyntaxError as error:
        line = (error.text or "").strip()[:100]
        raise Refusal(f"The source isn't Python: {error.msg}, at line {error.lineno} (`{line}`).") from None
    file.write_text(source)
    module = sys.modules[file.stem] = ModuleType(file.stem)
    module.__file__ = str(file)
    with blaming("The source can't be imported"), WithoutValues():
        exec(code, vars(module))
    if missing := [name for name in ("Model", "get_inputs") if not callable(getattr(module, name, None))]:
        raise Refusal(
            f"The source defines no `{missing[0]}`. It needs `Model`, `get_inputs()` and `get_init_inputs()`."
        )
    if not (isinstance(module.Model, type) and issubclass(module.Model, torch.nn.Module)):
        raise Refusal("`Model` has to be a subclass of `torch.nn.Module`.")
    return module


class WithoutValues(TorchFunctionMode):
    """An example may take gigabytes, and may ask for a GPU."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.cuda:
            return args[0]
        kwargs = {name: its for name, its in (kwargs or {}).items() if name != "device"}
        with torch.device("meta"):
            return func(*("meta" if _names_a_gpu(each) else each for each in args), **kwargs)


def source_for(installed: Installed) -> str:
    """In KernelBench's form, with a random matrix for each tensor that it takes."""
    with blaming(f"`{installed.module}` can't be imported"):
        module = importlib.import_module(installed.module)
    if (target := getattr(module, installed.name, None)) is None:
        raise Refusal(f"`{installed.module}` has no `{installed.name}`.")
    is_a_class, given = isinstance(target, type), dict(installed.arguments)
    built = _parameters(target) if is_a_class else []
    called = _parameters(target.forward)[1:] if is_a_class else _parameters(target)
    if not called:
        raise Refusal(f"`{installed.name}` names none of its arguments. {_WRAP_IT}")
    if stray := given.keys() - {each.name for each in (*built, *called)}:
        names = ", ".join(each.name for each in (*built, *called))
        raise Refusal(f"`{installed.name}` takes no `{min(stray)}` by position, only: {names}. {_WRAP_IT}")
    is_open = [
        each.name for each in built if each.default is each.empty or (each.default is None and each.name != "dim")
    ]
    given = {name: installed.width for name in is_open if NAMES_A_WIDTH.fullmatch(name)} | given
    if lacking := [each.name for each in built if given.get(each.name, each.default) is each.empty]:
        raise Refusal(f"`{installed.name}` needs `{lacking[0]}`. Give it as an option, or wrap the class in a file.")
    values = {each.name: given.get(each.name, each.default) for each in called}
    tensors = [each.name for each in called if each.name not in given and _is_a_tensor(each, is_a_class)]
    example = f"torch.randn({_EXAMPLE_ROWS}, {installed.width})"
    inputs = ", ".join(example if name in tensors else repr(its) for name, its in values.items())
    head = f"from {installed.module} import {installed.name} as Model"
    if not is_a_class:
        needed = list(values)[: max(map(list(values).index, tensors), default=-1) + 1]
        listed = ", ".join(name if name in needed else f"{name}={its!r}" for name, its in values.items())
        head = f"from {installed.module} import {installed.name}\n\n\nclass Model(torch.nn.Module):\n"
        passed = ", ".join(f"{name}={name}" for name in values)
        head += f"    def forward(self, {listed}):\n        return {installed.name}({passed})"
    settings = ", ".join(repr(given.get(each.name, each.default)) for each in built)
    examples = f"def get_inputs():\n    return [{inputs}]\n\n\ndef get_init_inputs():\n    return [{settings}]\n"
    return f"import torch\n\n{head}\n\n\n{examples}"


def literal(value: object) -> str | None:
    """None if no source gives it back."""
    if isinstance(value, torch.dtype):
        return str(value)
    if isinstance(value, float) and abs(value) == float("inf"):
        return f'float("{value}")'
    try:
        return repr(value) if ast.literal_eval(repr(value)) == value else None
    except (ValueError, SyntaxError):
        return None


def _parameters(function: Any) -> list[inspect.Parameter]:
    try:
        every = inspect.signature(function).parameters.values()
    except ValueError:
        raise Refusal(f"`{function.__name__}` is built in, and doesn't say what it takes. {_WRAP_IT}") from None
    return [each for each in every if each.kind is each.POSITIONAL_OR_KEYWORD]


def _is_a_tensor(parameter: inspect.Parameter, is_of_a_module: bool) -> bool:
    """A module's optional tensor, such as a gate, is usually given. A function's, such as `out`, is not."""
    may_be_one = parameter.annotation is parameter.empty or "Tensor" in str(parameter.annotation)
    return parameter.default is parameter.empty or (parameter.default is None and is_of_a_module and may_be_one)


def _names_a_gpu(value: object) -> bool:
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")
