"""On a GPU, Triton's `/` can be two units off in the last place. Where a quotient is compared, that decides a tie."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import triton
import triton.language as tl
from triton.language.semantic import TritonSemantic

_divide_roughly = TritonSemantic.truediv


@contextmanager
def dividing_exactly() -> Iterator[None]:
    # Triton ignores a mode that it doesn't know, but keys its caches on it.
    with triton.knobs.compilation.scope(), mock.patch.object(TritonSemantic, "truediv", _divide):
        triton.knobs.compilation.instrumentation_mode = "exact division"
        yield


def _divide(semantic: Any, dividend: Any, divisor: Any) -> Any:
    rough = _divide_roughly(semantic, dividend, divisor)
    if not rough.dtype.is_fp32():
        return rough
    operands = semantic.binary_op_type_checking_impl(dividend, divisor, div_or_mod=True)
    handles = (semantic.cast(each, tl.float32).handle for each in operands)
    return semantic.tensor(semantic.builder.create_precise_divf(*handles), rough.type)
