"""Names a stress case: in words for a verdict, and as a recipe from which `verify --case` makes it again."""

import re

from liger_perf_workflows.cases.case import MIXED, Case, Casebook
from liger_perf_workflows.cases.twist import Twist
from liger_perf_workflows.judging.calls.recording import with_values
from liger_perf_workflows.judging.stress.twists import twisted
from liger_perf_workflows.record import Refusal

_RECIPE = re.compile(r"([0-9a-f]{6}):([1-9]\d{0,9})[x×]([1-9]\d{0,9}):(\w+)((?::[\w.+=-]+){0,12})")
_DTYPES = ("float32", "bfloat16", "float16", MIXED)
_NOT_ABOUT_AN_ARGUMENT = (Twist.AROUND, Twist.AXES, Twist.ONE_OUTPUT)


def in_words(case: Case) -> str:
    words = [case.origin]
    for name, _, detail in (each.partition("=") for each in case.twists):
        if detail.isdigit() and name not in _NOT_ABOUT_AN_ARGUMENT:
            detail = f"`{case.name_of(int(detail))}`"
        elif name == Twist.WORD:
            index, _, word = detail.partition(".")
            name, detail = f"`{case.name_of(int(index))}`", word
        words += [f"{name.replace('-', ' ')}: {detail}".removesuffix(": ")] * (name not in (Twist.SIZE, Twist.HUGE))
    return f"{case.label} ({', '.join(words)})"


def recipe(case: Case) -> str:
    rows, width, dtype = case.untwisted or (case.rows, case.width, case.precision)
    return ":".join([case.source, f"{rows}x{width}", dtype, *case.twists])


def from_recipe(text: str, casebook: Casebook) -> Case:
    example = "Copy the name from a verdict, such as `3fa9c1:8193x4069:float32`."
    unknown = Refusal(f"`{text[:80]}` names no case. {example}")
    if not (parts := _RECIPE.fullmatch(text.strip(" `'\".").lower())):
        raise unknown
    if (source := next((case for case in casebook.every if case.source == parts[1]), None)) is None:
        raise Refusal(f"No call `{parts[1]}` was recorded here. Use the commit and the `--device` of the verdict.")
    if parts[4] not in (*_DTYPES, source.main.dtype):
        raise unknown
    case = with_values(source, casebook.tests).resized(int(parts[2]), int(parts[3])).named("as asked")
    case = case if parts[4] in (MIXED, case.precision) else case.in_dtype(parts[4])
    try:
        for name, _, detail in (each.partition("=") for each in parts[5].split(":")[1:]):
            case = twisted(case, Twist(name), detail or None)
    except (ValueError, TypeError, LookupError):
        raise unknown from None
    return case
