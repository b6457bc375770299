"""Stops a compile that would unroll a long loop, since its time grows with the square of the length."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from triton.language import core

from liger_perf_workflows.record import Refusal

# A kernel of ordinary size takes ten seconds at this many.
_MOST_TURNS = 64
TOO_LONG = "takes too long to compile"


@contextmanager
def unrolling_little() -> Iterator[None]:
    initialize = core.static_range.__init__

    def initialize_if_short(loop: Any, *args: Any, **kwargs: Any) -> None:
        initialize(loop, *args, **kwargs)
        if (turns := len(range(loop.start.value, loop.end.value, loop.step.value))) > _MOST_TURNS:
            raise Refusal(f"It would unroll a loop {turns} times, which {TOO_LONG}.")

    with mock.patch.object(core.static_range, "__init__", initialize_if_short):
        yield
