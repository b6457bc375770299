"""Gives a case unusual values, and names a stress case so that it can be made again."""

import re

from liger_perf_workflows.casebook import with_values
from liger_perf_workflows.cases import Argument, Case, Casebook, TensorSpec, Twist
from liger_perf_workflows.record import Refusal

# Large enough for `exp` to overflow, and small enough for an epsilon to matter.
_SCALES = {Twist.LARGE: 64.0, Twist.TINY: 2.0**-12}
_SPREADS_OFF_CENTRE = 2
# Where `exp` is 0 in fp32, so that a padding of 0 in a maximum shows.
_BELOW_ZERO = 110
_LARGEST_EPSILON, _EPSILON_THAT_SHOWS = 1e-3, 1e-2
_RECIPE = re.compile(r"([0-9a-f]{6}):([1-9]\d{0,9})[x×]([1-9]\d{0,9}):(\w+)(?::([\w-]+))?")
_DTYPES = ("float32", "bfloat16", "float16")


def twisted(case: Case, twist: Twist) -> Case:
    main, values = case.outline.main, case.main.quantiles
    if values and case.main.is_float:
        if twist is Twist.OFF_CENTRE:
            shift = _SPREADS_OFF_CENTRE * (values[len(values) * 3 // 4] - values[len(values) // 4])
            case = case.revalued(main, (value + shift for value in values))
        elif twist is Twist.NEGATIVE:
            case = case.revalued(main, (value - values[-1] - _BELOW_ZERO for value in values))
        elif twist in _SCALES:
            case = case.revalued(main, (value * _SCALES[twist] for value in values))
    if twist is Twist.OTHER_NUMBERS:
        case = case.model_copy(update={"args": tuple(map(_other_number, case.args))})
    if twist in (Twist.SOME_IGNORED, Twist.ALL_IGNORED) and (labels := ignorable_labels(case)):
        index, spec, ignored = labels
        case = case.revalued(index, [*[ignored] * len(spec.quantiles), *spec.quantiles * (twist is Twist.SOME_IGNORED)])
    return case.model_copy(update={"twist": twist})


def ignorable_labels(case: Case) -> tuple[int, TensorSpec, int] | None:
    """The labels' place and the value that means "ignore", where the op takes both."""
    ignored = next((arg for arg in case.args if type(arg) is int and arg < -len(case.main.shape)), None)
    for index, arg in enumerate(case.args):
        if ignored and isinstance(arg, TensorSpec) and arg.dtype == "int64" and arg.quantiles:
            return index, arg, ignored
    return None


def recipe(case: Case) -> str:
    return f"{case.source}:{case.rows}x{case.width}:{case.main.dtype}" + (f":{case.twist}" if case.twist else "")


def from_recipe(text: str, casebook: Casebook) -> Case:
    parts = _RECIPE.fullmatch(text.strip(" `'\".").lower())
    if not parts or parts[4] not in _DTYPES or parts[5] not in (None, *Twist):
        raise Refusal(f"`{text[:80]}` names no case. Copy the name from a verdict, such as `3fa9c1:8193x4069:float32`.")
    if (source := next((case for case in casebook.every if case.source == parts[1]), None)) is None:
        raise Refusal(f"No call `{parts[1]}` was recorded here. Use the commit and the `--device` of the verdict.")
    case = with_values(source, casebook.tests).resized(int(parts[2]), int(parts[3]))
    case = case.converted((case.main.dtype,), parts[4]).named("as asked")
    return twisted(case, Twist(parts[5])) if parts[5] else case


def _other_number(arg: Argument) -> Argument:
    """An epsilon grows until it shows. Others shrink, which keeps a share valid, and leaves a 0 that means "off"."""
    if type(arg) is not float:
        return arg
    return _EPSILON_THAT_SHOWS if 0 < arg <= _LARGEST_EPSILON else arg * 0.75
