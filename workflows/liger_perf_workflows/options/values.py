"""Reads the values of a command's options: words from a list, counts, shapes and targets."""

import difflib
import re
from collections.abc import Iterable, Mapping
from typing import TypeVar

from liger_perf_workflows.options.kernel_requests import MOST_EXTRA_MEMORY, Shape, Target
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import Pass
from liger_perf_workflows.text.markdown import code

T = TypeVar("T")

LARGEST_DIMENSION = 2**24
MOST_SHAPES = 8
SHAPE_NAMES = (
    "dtype",
    "rows",
    "width",
    "hidden_size",
    "intermediate_size",
    "vocab_size",
    "batch_size",
    "head_dim",
    "num_attention_heads",
    "num_key_value_heads",
    "seq_len",
)
_DIMENSION = re.compile(r"[a-z][a-z0-9_]{0,40}_(size|dim)|num_[a-z0-9_]{1,40}")
_IN_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}([,_][0-9]{3})+")
_DTYPES = {
    **dict.fromkeys(("bfloat16", "bf16"), "bfloat16"),
    **dict.fromkeys(("float16", "fp16", "half"), "float16"),
    **dict.fromkeys(("float32", "fp32", "float"), "float32"),
}
# The micro sign and the Greek letter look alike, and keyboards give either.
_UNITS = {"us": "us", "\u00b5s": "us", "\u03bcs": "us", "ms": "ms", "s": "s", "mb": "MB", "gb": "GB"}
_TARGET = re.compile(
    r"(?:(?P<pass>forward|backward|full)(?: pass)? )?(?:(?P<metric>time|(?:peak )?memory) )?"
    r"(?:under |below |less than |< ?)(?P<below>[0-9]{1,9}(?:\.[0-9]{1,9})?|\.[0-9]{1,9}) ?(?P<unit>[^\W\d]+)"
    r"(?: at (?P<shape>.+))?"
)


def quoted(word: str) -> str:
    return code(word if len(word) <= 60 else f"{word[:60]}…") or "an empty word"


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence to append, with its leading space, or nothing."""
    near = difflib.get_close_matches(word.lower()[:100], list(known), n=1, cutoff=0.7)
    return f" Did you mean {code(near[0])}?" if near else ""


def one_of(name: str, word: str, values: Mapping[str, T]) -> T:
    if word.lower() not in values:
        listed = ", ".join(values)
        raise Refusal(f"`{name}` can't be {quoted(word)}: it takes {listed}.{suggestion(word, values)}")
    return values[word.lower()]


def count(name: str, word: str, most: int) -> int:
    digits = re.sub("[,_]", "", word) if _IN_THOUSANDS.fullmatch(word) else word
    if not re.fullmatch(r"[0-9]{1,12}", digits) or not 1 <= int(digits) <= most:
        raise Refusal(f"`{name}` can't be {quoted(word)}: it takes a whole number from 1 to {most}.")
    return int(digits)


def extra_memory(word: str) -> float:
    found = re.fullmatch(r"\+?([0-9]{1,4}(\.[0-9]{1,2})?) ?%", word)
    if not found or float(found[1]) > MOST_EXTRA_MEMORY:
        raise Refusal(
            f"`memory` can't be {quoted(word)}: it takes how much more peak memory a variant may use, from `+0%` to "
            f"`+{MOST_EXTRA_MEMORY}%`. To save memory, `optimize` takes `goal=memory`."
        )
    return float(found[1])


def is_shape_name(name: str) -> bool:
    return name in SHAPE_NAMES or bool(_DIMENSION.fullmatch(name))


def shape_value(name: str, word: str) -> int | str:
    if name == "dtype":
        return one_of(name, word.lower().removeprefix("torch."), _DTYPES)
    return count(name, word, LARGEST_DIMENSION)


def sizes(name: str, word: str) -> int | str | list[int]:
    """`4,096` is one size, and `1024,4096` or `256, 512` are two."""
    if name == "dtype":
        return shape_value(name, word)
    parts = re.split(", ", word.removeprefix("[").removesuffix("]"))
    listed = [each for part in parts for each in ([part] if _is_one_size(name, part) else part.split(","))]
    found = sorted({count(name, each, LARGEST_DIMENSION) for each in listed})
    return found if len(found) > 1 else found[0]


def _is_one_size(name: str, word: str) -> bool:
    if not _IN_THOUSANDS.fullmatch(word):
        return bool(re.search("(^|,)(0|,|$)", word))
    groups = word.split(",")
    parts = [int(each) for each in groups]
    are_round = all(each.bit_count() == 1 for each in parts) or all(each >= 64 and not each % 32 for each in parts)
    # Only a vocabulary is usually as large as 128,256.
    if len(groups) > 1 and are_round and name != "vocab_size" and ",0" not in word:
        raise Refusal(
            f"`{name}={word}` could be one size or several. Write `{name}={''.join(groups)}` or "
            f"`{name}={', '.join(groups)}`."
        )
    return True


def parse_target(words: str, default_pass: Pass) -> Target:
    match = _TARGET.fullmatch(" ".join(words.lower().split()))
    if not match:
        example = 'target="forward under 0.3ms at hidden_size=4096"'
        raise Refusal(f"The target {quoted(words)} isn't understood. Write it in quotes, like `{example}`.")
    if match["unit"] not in _UNITS:
        raise Refusal(f"A target's unit is us, ms, s, MB or GB, not {quoted(match['unit'])}.")
    unit = _UNITS[match["unit"]]
    if match["metric"] and (match["metric"] == "time") == (unit in ("MB", "GB")):
        raise Refusal(f"A target's {match['metric']} can't be given in {unit}.")
    if not float(match["below"]):
        raise Refusal("A target must be above zero.")
    shape = _target_shape(match["shape"] or "")
    return Target.model_validate(
        {"pass": match["pass"] or default_pass, "below": match["below"], "unit": unit, "shape": shape}
    )


def _target_shape(words: str) -> Shape:
    shape: Shape = {}
    for word in words.replace(",", " ").split():
        if word == "and":
            continue
        name, _, value = word.partition("=")
        if not is_shape_name(name):
            raise Refusal(f"{quoted(name)} in the target isn't a dimension.{suggestion(name, SHAPE_NAMES)}")
        if name in shape:
            raise Refusal(f"`{name}` is given twice in the target.")
        shape[name] = shape_value(name, value)
    return shape


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
