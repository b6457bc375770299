"""Calls that put together flags which the tests only set apart, so that every two values meet in some call."""

from itertools import combinations

from liger_perf_workflows.cases.case import Argument, Case, DtypeSpec, TensorSpec

_MOST_FOR_AN_OP = 24
# Stands for any tensor, where an argument may also be None.
_GIVEN = "a tensor"

# An argument's place, and its value as `_kind` writes it.
_Choice = tuple[int, str]


def crossed_flags(tests: list[Case]) -> list[Case]:
    by_op: dict[tuple[str, int], list[Case]] = {}
    for test in sorted(tests, key=lambda test: (not test.main.requires_grad, test.main.elements)):
        by_op.setdefault((test.op, len(test.args)), []).append(test)
    return [case for calls in by_op.values() for case in _crossed(calls)]


def _crossed(calls: list[Case]) -> list[Case]:
    values = _flag_values(calls)
    choices = [(index, kind) for index, kinds in values.items() for kind in kinds]
    guesses = [each for each in choices if each[1] == "True" and all(type(c.args[each[0]]) is not bool for c in calls)]
    choices = [each for each in choices if each not in guesses]
    # Each value alone first, which is likeliest to make a valid call. A guess is tried only so.
    wanted = [{each} for each in (*choices, *guesses)] + [{a, b} for a, b in combinations(choices, 2) if a[0] != b[0]]
    wanted = [each for each in wanted if not any(each <= _choices(call) for call in calls)]
    made: list[Case] = []
    while wanted and len(made) < _MOST_FOR_AN_OP:
        fixed = wanted.pop(0)
        has_tensors = (call for call in calls if {each for each in fixed if each[1] == _GIVEN} <= _choices(call))
        if (case := max(has_tensors, key=lambda call: len(fixed & _choices(call)), default=None)) is None:
            continue
        for more in wanted if len(fixed) > 1 else ():
            is_possible = all(kind != _GIVEN or (index, kind) in _choices(case) for index, kind in more)
            if is_possible and len(dict(fixed | more)) == len(fixed | more):
                fixed = fixed | more
        changes = {index: values[index][kind] for index, kind in sorted(fixed - _choices(case))}
        said = ", ".join(f"{case.name_of(index)}={_written(value)}" for index, value in changes.items())
        for index, value in changes.items():
            case = case.with_argument(index, value)
        made.append(case.model_copy(update={"origin": f"{case.origin}, with {said}", "is_invented": True}))
        wanted = [each for each in wanted if not each <= _choices(case)]
    return made


def _flag_values(calls: list[Case]) -> dict[int, dict[str, Argument]]:
    """Integers are left out: they are sizes, or go with the values of a tensor."""
    values: dict[int, dict[str, Argument]] = {}
    for call in calls:
        for index, arg in enumerate(call.args):
            if arg is None or isinstance(arg, bool | float | str | DtypeSpec | TensorSpec):
                values.setdefault(index, {}).setdefault(_kind(arg), arg)
    no_switches = {index for index, each in enumerate(calls[0].parameters) if not each.may_be_bool}
    for index, its in values.items():
        # What no test sets, and is off by default, may be a switch too.
        if any(type(value) is bool for value in its.values()) or (list(its) == ["None"] and index not in no_switches):
            its |= {"True": True} | ({} if "None" in its else {"False": False})
    return {index: its for index, its in values.items() if len(its) > 1}


def _choices(call: Case) -> set[_Choice]:
    return {(index, _kind(arg)) for index, arg in enumerate(call.args)}


def _kind(arg: Argument) -> str:
    if isinstance(arg, TensorSpec):
        return _GIVEN
    # Code takes another way at 0 and at 1, and the same at all other numbers.
    return "a number" if type(arg) is float and arg not in (0, 1) else repr(arg)


def _written(value: Argument) -> str:
    return value.dtype_name if isinstance(value, DtypeSpec) else repr(value)
