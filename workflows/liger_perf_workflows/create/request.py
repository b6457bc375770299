"""What `create` is asked, and how its words are read."""

import ast
import keyword
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from pydantic import Field

from liger_perf_workflows.lab.formula_experiments import NAMES_A_WIDTH, Installed
from liger_perf_workflows.liger.paths import KERNEL_NAME
from liger_perf_workflows.options.kernel_requests import MOST_VARIANTS, Searching
from liger_perf_workflows.options.parsing import SWITCH, joined, kernel_name, parse_shared, taken
from liger_perf_workflows.options.values import LARGEST_DIMENSION, count, quoted, snake_case
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import WantedText

USUAL_WIDTH = 4096
_LONGEST_SOURCE = 2**16
_INSTALLED = re.compile(r"([A-Za-z_][\w.]{0,200}):([A-Za-z_]\w{0,100})", re.ASCII)
_SHARED = {"gpu": "gpu", "variants": "max_variants", "only": "only", "auto": "autonomous", "autonomy": "autonomous"}


class CreateRequest(Searching):
    subject: str = Field(alias="kernel", pattern=KERNEL_NAME)
    max_variants: int = Field(default=3, ge=1, le=MOST_VARIANTS)
    # One of these three says what the op is. A file is read into `source`.
    file: str = ""
    source: str | None = None
    installed: Installed | None = None
    # To time it at. Without one, the example's.
    width: int | None = Field(default=None, ge=1, le=LARGEST_DIMENSION)

    @property
    def kernel(self) -> str:
        return self.subject

    @property
    def wanted(self) -> WantedText | None:
        is_known = self.source is not None or self.installed
        return None if is_known else WantedText(self.file, "python", "the op's source")

    def with_text(self, text: str) -> Self:
        if len(text) > _LONGEST_SOURCE:
            raise Refusal(f"An op's source may have up to {_LONGEST_SOURCE:,} characters.")
        return self.model_copy(update={"source": text.replace("\r\n", "\n").replace("\u00a0", " ")})

    def typed_options(self) -> dict[str, Any]:
        own = {
            name: its for name, its in super().typed_options().items() if name not in ("file", "source", "installed")
        }
        return own | ({"from": f"{self.installed.module}:{self.installed.name}"} if self.installed else {})

    def option_in_words(self, field: str) -> str:
        if field not in ("file", "source", "installed"):
            return super().option_in_words(field)
        if op := self.installed:
            arguments = "".join(f" {name}={its}" for name, its in op.arguments.items())
            return f"`from={op.module}:{op.name}{arguments}` at a width of {op.width}"
        return "another source of the op" if field == "source" or not self.file else f"`from={self.file}`"


def parse_create(words: Sequence[str], defaults: Mapping[str, str]) -> CreateRequest:
    first, *options = joined(words) or [""]
    if not first or first.startswith("--") or "=" in first or first.endswith(".py"):
        raise Refusal("`create` needs the new kernel's name first, as in `create relu_squared`.")
    # `ReluSquared` names the same as `relu_squared`.
    name = kernel_name(snake_case(first.removeprefix("Liger")))
    if keyword.iskeyword(name):
        raise Refusal(f"{quoted(name)} is a keyword of Python, so no module can have that name.")
    own, rest = taken(options, ("from", "width"))
    width = count("width", own["width"], LARGEST_DIMENSION) if "width" in own else None
    fields: dict[str, Any] = {"kernel": name, "width": width} if width else {"kernel": name}
    if found := _INSTALLED.fullmatch(own.get("from", "")):
        theirs = [word for word in rest if "=" in word and word.partition("=")[0].lstrip("-") not in _SHARED]
        arguments = {key.lstrip("-"): _value(text) for key, _, text in (word.partition("=") for word in theirs)}
        sizes = [its for key, its in arguments.items() if type(its) is int and its > 8 and NAMES_A_WIDTH.fullmatch(key)]
        width = width or next(iter(sizes), USUAL_WIDTH)
        fields["installed"] = Installed(module=found[1], name=found[2], arguments=arguments, width=width)
        rest = [word for word in rest if word not in theirs]
    elif "from" in own:
        fields["file"] = own["from"]
    shared = parse_shared("create", rest, defaults, list(dict.fromkeys(_SHARED.values())), ("from", "width"))
    return CreateRequest.model_validate(fields | shared)


def _value(word: str) -> bool | int | float | str | None:
    word = word.rstrip(",;")
    with suppress(ValueError, SyntaxError, RecursionError):
        if isinstance(value := ast.literal_eval(word), int | float | str | None):
            return value
    return SWITCH[word] if word in ("true", "false") else word
