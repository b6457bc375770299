"""What recording a test file and running it as a gate have in common."""

import math
from contextlib import ExitStack
from typing import Any, NoReturn
from unittest import mock

import pytest


def run_pytest(arguments: list[str], plugin: object) -> int:
    options = ["-q", "-p", "no:cacheprovider", "-o", "log_cli=false", "--disable-warnings", "--tb=line"]
    # Older releases ask for a coverage plugin, which may be missing and would write to the checkout.
    return int(pytest.main([*options, "-o", "addopts=", *arguments], plugins=[plugin]))


def parameters(item: pytest.Item) -> list[Any]:
    values = item.callspec.params.values() if hasattr(item, "callspec") else []
    return [each for value in values for each in (value if isinstance(value, list | tuple) else [value])]


def size(item: pytest.Item) -> int:
    return math.prod(value for value in parameters(item) if type(value) is int and value > 0)


def skip(*_: Any, **__: Any) -> NoReturn:
    pytest.skip("not part of this run")


def without_compiling_or_spawning() -> ExitStack:
    stack = ExitStack()
    for slow in ("torch.compile", "torch.multiprocessing.spawn"):
        stack.enter_context(mock.patch(slow, skip))
    return stack
