"""What a call of an op does in Python, which no trace shows: the attributes that it reads, and its branches."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from liger_perf_runners.child.formulas.example import Example, Shape, access_of, own_attributes
from liger_perf_runners.child.formulas.loading import WithoutValues, following, is_the_ops, literal


@dataclass
class Course:
    # The names of PyTorch's functions, in order.
    calls: list[str] = field(default_factory=list)
    # By access, the literal of each plain attribute that is no float.
    attributes: dict[str, str] = field(default_factory=dict)
    # The integers in the op's own code.
    integers: set[int] = field(default_factory=set)


def course_of(example: Example, shape: Shape, numbers: Mapping[str, float]) -> Course | None:
    """None if the op raises."""
    with suppress(Exception), WithoutValues():
        course, model, tensors = Course(), example.build(shape), example.drawn(shape)
        for path, each in model.named_modules():
            _note_reads(each, path, course)
        with _Calls(course), _noting_integers(course):
            example.call(model, tensors, numbers)
        return course
    return None


def attributes_of(model: Any) -> dict[str, object]:
    """By access: a plain value's literal, and any other's identity."""
    return {
        access_of(f"{path}.{name}".lstrip(".")): literal(its) or id(its)
        for path, module in model.named_modules()
        for name, its in own_attributes(module).items()
    }


class _Calls(TorchFunctionMode):
    def __init__(self, course: Course) -> None:
        super().__init__()
        self._course = course

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._course.calls.append(func.__name__)
        return func(*args, **kwargs or {})


def _note_reads(module: Any, path: str, course: Course) -> None:
    plain = ((name, its) for name, its in own_attributes(module).items() if type(its) is not float)
    own = {name: tuple(its) if isinstance(its, torch.Size) else its for name, its in plain}

    def read(self: Any, name: str) -> Any:
        if name in own and (written := literal(own[name])):
            course.attributes[access_of(f"{path}.{name}".lstrip("."))] = written
        return object.__getattribute__(self, name)

    module.__class__ = type(type(module).__name__, (type(module),), {"__getattribute__": read})


def _noting_integers(course: Course) -> AbstractContextManager[None]:
    def see(frame: FrameType, *_: object) -> None:
        if is_the_ops(frame.f_code.co_filename):
            values = [*frame.f_code.co_consts, *(frame.f_globals.get(each) for each in frame.f_code.co_names)]
            flat = (its for each in values for its in (each if isinstance(each, tuple | frozenset) else [each]))
            course.integers.update(each for each in flat if type(each) is int)

    return following(see)
