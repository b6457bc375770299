"""What recording a test file and running it as a gate have in common."""

import functools
import inspect
import math
from contextlib import ExitStack
from typing import Any, NoReturn
from unittest import mock

import pytest
import torch


def run_pytest(arguments: list[str], *plugins: object) -> int:
    options = ["-q", "-p", "no:cacheprovider", "-o", "log_cli=false", "--disable-warnings", "--tb=line"]
    # Older releases ask for a coverage plugin, which may be missing and would write to the checkout.
    return int(pytest.main([*options, "-o", "addopts=", *arguments], plugins=list(plugins)))


def named_parameters(item: pytest.Item) -> dict[str, Any]:
    return item.callspec.params if hasattr(item, "callspec") else {}


def parameters(item: pytest.Item) -> list[Any]:
    values = named_parameters(item).values()
    return [each for value in values for each in (value if isinstance(value, list | tuple) else [value])]


def size(item: pytest.Item) -> int:
    return math.prod(value for value in parameters(item) if type(value) is int and value > 0)


def function(item: pytest.Item) -> str:
    return item.name.partition("[")[0]


def source(item: pytest.Item) -> str:
    return _source(item.function) if isinstance(item, pytest.Function) else ""


_source = functools.cache(inspect.getsource)


def skip(*_: Any, **__: Any) -> NoReturn:
    pytest.skip("not part of this run")


def without_compiling_or_spawning() -> ExitStack:
    stack = ExitStack()
    stack.enter_context(torch.compiler.set_stance("force_eager"))
    stack.enter_context(mock.patch("torch.multiprocessing.spawn", skip))
    return stack
