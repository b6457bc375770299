"""Changes a case's arguments as a twist asks. What only real tensors can show is done where they are made."""

from collections.abc import Callable

from liger_perf_workflows.cases.case import HALF_PRECISION, Argument, Case, TensorSpec
from liger_perf_workflows.cases.twist import Twist

# Large enough for `exp`, or a square in float16, to overflow; and small enough for an epsilon to matter.
_LARGE, _TINY = 64.0, 2.0**-12
_SPREADS_OFF_CENTRE = 2
# Where `exp` is 0 in fp32, so that a padding of 0 in a maximum shows.
_BELOW_ZERO = 110
_NOT_IN_16_BITS, _A_LITTLE, _ANOTHER_LABEL = 0.7, 0.1, 1
_LARGEST_EPSILON, _EPSILON_THAT_SHOWS = 1e-3, 1e-2


def twisted(case: Case, twist: Twist, detail: object = None) -> Case:
    if twist is Twist.SIZE:
        return case.with_size(*map(int, str(detail).split(".")))
    return _CHANGES.get(twist, lambda same, _: same)(case.marked(twist, detail), str(detail))


def labels_of(case: Case) -> int | None:
    """The place of the integers that hold a class for each row, or for nearly each."""
    leading = case.main.shape[:-1]
    for index, arg in enumerate(case.args):
        if isinstance(arg, TensorSpec) and arg.dtype == "int64" and len(arg.shape) == len(leading):
            fits = all(own in (size, size - 1) for own, size in zip(arg.shape, leading, strict=True))
            if fits and max(arg.quantiles, default=0) > 1 and not arg.ascending:
                return index
    return None


def ignored_label(case: Case) -> int | None:
    """The value that means "ignore", where the op takes labels and such a value."""
    integers = {case.name_of(index): arg for index, arg in enumerate(case.args) if type(arg) is int}
    found = (value for name, value in integers.items() if "ignore" in name or value < -len(case.main.shape))
    return None if labels_of(case) is None else next(found, None)


def axes_can_change(case: Case) -> bool:
    """Only where nothing else depends on how the rows are laid out, as channels or heads would."""
    leading, sharing = case.main.shape[:-1], _sharing_rows(case)
    dependent = {tie.arg for tie in case.ties.sizes if tie.to == "rows"} if case.ties else set()
    for group in case.ties.others if case.ties else ():
        if any(arg == case.outline.main for arg, _ in group.places):
            dependent |= {*(arg for arg, _ in group.places), *group.divisors}
    return bool(leading) and dependent <= sharing


def may_be_one_row(case: Case) -> bool:
    """With no axis for the rows at all. Beside a matrix, the first tensor would no longer count as the main one."""
    others = (shape for index, shape in case.outline.shapes.items() if index not in _sharing_rows(case))
    return case.outline.main == min(case.outline.shapes) and all(len(shape) < 2 for shape in others)


def _sharing_rows(case: Case) -> set[int]:
    leading = case.main.shape[:-1]
    tied = {tie.arg for tie in case.ties.sizes if tie.to == "rows"} if case.ties else {case.outline.main}
    return {index for index, shape in case.outline.shapes.items() if index in tied and shape[: len(leading)] == leading}


def _with_axes(case: Case, detail: str) -> Case:
    """The same rows over one to three axes, or one row alone."""
    count, rows, old = int(detail), case.rows_in_all, len(case.main.shape) - 1
    leading, shapes = list[int](), case.outline.shapes
    for _ in range(count - 2):
        leading.append(next((each for each in (2, 3, 5) if rows % each == 0), 1))
        rows //= leading[-1]
    for index in _sharing_rows(case):
        shape = (*leading, rows, *shapes[index][old:])[count == 1 :]
        case = _changed(case, index, shape=shape, order=None, **({"exact": ()} if count == 1 else {}))
    return case.model_copy(update={"row_axis": count - 2 if count > 1 else None, "ties": None})


def _without_rows(case: Case, _: str) -> Case:
    tied = [(tie.arg, tie.axis) for tie in case.ties.sizes if tie.to == "rows"] if case.ties else []
    for index, axis in tied or [(case.outline.main, case.outline.row_axis or 0)]:
        if isinstance(arg := case.args[index], TensorSpec):
            case = _changed(case, index, shape=(*arg.shape[:axis], 0, *arg.shape[axis + 1 :]), exact=())
        else:
            case = case.with_argument(index, 0)
    return case


def _with_defaults(case: Case, _: str) -> Case:
    optional = [not each.is_required for each in case.parameters]
    count = max((i + 1 for i, arg in enumerate(case.args) if isinstance(arg, TensorSpec) or not optional[i]), default=0)
    return case.model_copy(update={"args": case.args[:count], "ties": None})


def _with_word(case: Case, detail: str) -> Case:
    index, _, word = detail.partition(".")
    return case.with_argument(int(index), int(word) if word.isdigit() else word)


def _revalued(change: Callable[[float, tuple[float, ...], str], float]) -> Callable[[Case, str], Case]:
    """`change` gets one of the main tensor's quantiles, all of them, and the detail."""

    def revalue(case: Case, detail: str) -> Case:
        if not ((values := case.main.quantiles) and case.main.is_float):
            return case
        return case.revalued(case.outline.main, (change(value, values, detail) for value in values))

    return revalue


def _spread(values: tuple[float, ...]) -> float:
    return values[len(values) * 3 // 4] - values[len(values) // 4]


def other_setting(value: object) -> Argument:
    """None where no other value is likely to be valid."""
    if type(value) is bool:
        return not value
    if type(value) is int:
        # Negative ones mean "ignore", or an axis from the end.
        return _ANOTHER_LABEL if value < -8 else None
    return (_other_number(value) or _A_LITTLE) if type(value) is float else None


def _other_number(arg: Argument) -> Argument:
    """An epsilon grows until it shows. Others shrink, which keeps a share valid, and leaves a 0 that means "off"."""
    if type(arg) is not float:
        return arg
    return _EPSILON_THAT_SHOWS if 0 < arg <= _LARGEST_EPSILON else arg * _NOT_IN_16_BITS


def _changed(case: Case, index: int, **fields: object) -> Case:
    spec = case.args[index]
    if not isinstance(spec, TensorSpec):
        raise ValueError(f"argument {index} is no tensor")
    return case.with_argument(index, spec.model_copy(update=fields))


def _all_frozen(case: Case, _: str) -> Case:
    for index in case.outline.shapes:
        case = _changed(case, index, requires_grad=False)
    return case


def _others_in_fp32(case: Case, _: str) -> Case:
    for index, spec in case.floats.items():
        if index != case.outline.main and spec.dtype in HALF_PRECISION:
            case = _changed(case, index, dtype="float32")
    return case


_CHANGES: dict[Twist, Callable[[Case, str], Case]] = {
    Twist.OFF_CENTRE: _revalued(lambda value, values, _: value + _SPREADS_OFF_CENTRE * _spread(values)),
    Twist.NEGATIVE: _revalued(lambda value, values, _: value - values[-1] - _BELOW_ZERO),
    Twist.LARGE: _revalued(lambda value, *_: value * _LARGE),
    Twist.TINY: _revalued(lambda value, *_: value * _TINY),
    Twist.AROUND: _revalued(lambda value, values, number: value * 2 * float(number) / (_spread(values) or 1)),
    Twist.OTHER_NUMBERS: lambda case, _: case.model_copy(update={"args": tuple(map(_other_number, case.args))}),
    Twist.FROZEN: lambda case, index: _changed(case, int(index), requires_grad=False),
    Twist.TRAINED: lambda case, index: _changed(case, int(index), requires_grad=True),
    Twist.ALL_FROZEN: _all_frozen,
    Twist.IN_FP32: lambda case, index: _changed(case, int(index), dtype="float32"),
    Twist.OTHERS_IN_FP32: _others_in_fp32,
    Twist.DEFAULTS: _with_defaults,
    Twist.WORD: _with_word,
    Twist.AXES: _with_axes,
    Twist.NO_ROWS: _without_rows,
}
