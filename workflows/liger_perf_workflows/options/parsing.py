"""Turns the words of a command, from a comment or a terminal, into a request."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from liger_perf_workflows.liger.paths import IRREGULAR_CLASSES, KERNEL_NAME
from liger_perf_workflows.options.kernel_requests import MOST_VARIANTS, Goal, Scope, SearchRequest, Source
from liger_perf_workflows.options.values import (
    MOST_SHAPES,
    SHAPE_NAMES,
    count,
    extra_memory,
    is_shape_name,
    one_of,
    parse_target,
    quoted,
    sizes,
    snake_case,
    suggestion,
)
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import GpuFamily

_NAMES = {
    **{name: name for name in ("goal", "scope", "model", "gpu", "variants", "target", "memory", "only", "auto")},
    "optimization_goal": "goal",
    "target_gpu": "gpu",
    "max_variants": "variants",
    "target_metric": "target",
    "autonomy": "auto",
    "autonomous": "auto",
}
# By field of a request, the option that only a search reads.
_SEARCH_OPTIONS = {
    "goal": "goal",
    "scope": "scope",
    "max_variants": "variants",
    "target": "target",
    "extra_memory": "memory",
    "only": "only",
    "autonomous": "auto",
}
SWITCH = {"on": True, "off": False, "true": True, "false": False, "yes": True, "no": False}
_AUTONOMY = {"autonomous": True, "interactive": False, **SWITCH}
_AUTONOMY_PHRASES = [
    phrase.split()
    for phrase in (
        "just optimize it",
        "run without asking me",
        "run without asking",
        "without asking me",
        "without asking",
        "run autonomously",
        "autonomously",
        "autonomous",
        "--autonomous",
        "auto",
        "--auto",
    )
]
# Takes back a repository's default.
_UNSET = "none"
_FAMILIES_OF_CARDS = {
    r"a(10|10g|30|40|100|800|6000)": GpuFamily.AMPERE,
    r"g?h(20|100|200|800)": GpuFamily.HOPPER,
    r"g?b[123]00": GpuFamily.BLACKWELL,
}
_PUNCTUATION = ",.;!"
_KERNEL_PATH = re.compile(r"(?:(?:(?:\./)?src/)?liger_kernel/)?(ops|chunked_loss)/")
_CLASS = re.compile(r"Liger([A-Z][A-Za-z0-9]{0,60}?)(?:For[A-Z]\w{0,40})?(?:Loss)?(?:Function)?")
_OPEN_OPTION = re.compile(r"[\w-]+[=:]")
_OPEN_LIST = re.compile(r"(?:[\w-]+=)?\[?[0-9][0-9_, ]*,")
_SIZES = re.compile(r"[0-9][0-9_,]*\]?[.;!,]?")
_NEW_OPTION = re.compile(r"--|[\w-]+[=:]")
_MODEL = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


class UnknownOption(Refusal):
    def __init__(self, key: str) -> None:
        super().__init__(
            f"{quoted(key)} isn't an option. The options are goal, scope, model, gpu, variants, target, memory, only, "
            "auto, dtype and dimensions such as rows."
        )
        self.key = key


def kernel_name(text: str) -> str:
    """Takes `rms_norm`, `RMS-Norm`, `LigerRMSNorm`, any of them in backticks, or the path of the kernel's file."""
    name = text.strip().rstrip(_PUNCTUATION).strip("`")
    if found := _CLASS.fullmatch(name):
        name = next((its for end, its in IRREGULAR_CLASSES.items() if found[1].endswith(end)), snake_case(found[1]))
    name = name.lower()
    if folder := _KERNEL_PATH.match(name):
        name = "chunked_" * (folder[1] != "ops") + name[folder.end() :]
    name = name.removesuffix(".py").replace("-", "_")
    if not re.fullmatch(KERNEL_NAME, name):
        raise Refusal(f"{quoted(text)} isn't a kernel's name. Name a file of `src/liger_kernel/ops/`, like `rms_norm`.")
    return name


def split_kernel(verb: str, words: Sequence[str]) -> tuple[str, Sequence[str]]:
    if not words or words[0].startswith("--") or "=" in words[0]:
        raise Refusal(f"`{verb}` needs a kernel first, as in `{verb} rms_norm`.")
    return words[0], words[1:]


def parse_request(kernel: str, words: Sequence[str], defaults: Mapping[str, str] | None = None) -> SearchRequest:
    """`words` are split as a shell would split them. `defaults` are options that they may override."""
    kernel = kernel_name(kernel)
    given: dict[str, str] = {}
    for name, value in _options(joined(words)):
        if given.setdefault(name, value) != value:
            both = f" For both, write `{name}=A, B`." * (is_shape_name(name) and name != "dtype")
            raise Refusal(f"`{name}` is given twice, as {quoted(given[name])} and as {quoted(value)}.{both}")
    if given.get("goal", "").lower() == Goal.MEMORY and given.get("memory", _UNSET).lower() != _UNSET:
        raise Refusal("`goal=memory` looks for less memory, so it can't go with `memory=`, which allows more.")
    given = dict(_options([f"{name}={value}" for name, value in (defaults or {}).items()])) | given
    given = {name: value for name, value in given.items() if value.lower() != _UNSET}
    _refuse_a_card(given.get("gpu", ""))
    fields: dict[str, object] = {}
    for name, kind in (("goal", Goal), ("scope", Scope), ("gpu", GpuFamily), ("only", Source)):
        if name in given:
            fields[name] = one_of(name, given[name], {str(member): member for member in kind})
    if "variants" in given:
        fields["max_variants"] = count("variants", given["variants"], MOST_VARIANTS)
    if "memory" in given:
        fields["extra_memory"] = extra_memory(given["memory"])
    if "auto" in given:
        fields["autonomous"] = one_of("autonomy", given["auto"], _AUTONOMY)
    if "model" in given:
        fields["model"] = _model(given["model"])
    fields["shape"] = shape = {name: sizes(name, value) for name, value in given.items() if is_shape_name(name)}
    if (shapes := math.prod(len(its) for its in shape.values() if isinstance(its, list))) > MOST_SHAPES:
        raise Refusal(f"These sizes make {shapes} combinations, and a job takes at most {MOST_SHAPES}.")
    request = SearchRequest.model_validate({"kernel": kernel, **fields})
    if "target" in given:
        return request.model_copy(update={"target": parse_target(given["target"], request.scope.timed_pass)})
    return request


def parse_sizes(verb: str, kernel: str, words: Sequence[str], defaults: Mapping[str, str]) -> dict[str, Any]:
    """The fields of a `KernelRequest`, for a workflow that doesn't search."""
    try:
        request = parse_request(kernel, words)
    except UnknownOption as unknown:
        raise _no_option(verb, unknown.key) from unknown
    if idle := [name for field, name in _SEARCH_OPTIONS.items() if field in request.model_fields_set]:
        raise _no_option(verb, idle[0])
    gpu = request.gpu if "gpu" in request.model_fields_set else default_gpu(defaults)
    return {"kernel": request.kernel, "model": request.model, "shape": request.shape, "gpu": gpu}


def parse_shared(
    verb: str, words: Sequence[str], defaults: Mapping[str, str], fields: Collection[str], own: Collection[str]
) -> dict[str, Any]:
    """Those of a search's `fields` that are given, for a workflow that has taken its `own` options out of the words."""
    names = [*own, *(_SEARCH_OPTIONS.get(field, field) for field in fields)]
    try:
        given = list(_options(joined(words)))
    except UnknownOption as unknown:
        given = [(unknown.key, "")]
    if stray := next((name for name, _ in given if name not in names), None):
        raise Refusal(f"`{verb}` has no option {quoted(stray)}.{suggestion(stray, names)} It takes {', '.join(names)}.")
    request = parse_request("any", words, {key: its for key, its in defaults.items() if _NAMES.get(key) in names})
    return {field: getattr(request, field) for field in fields if field in request.model_fields_set}


def default_gpu(defaults: Mapping[str, str]) -> GpuFamily:
    """The one default of a repository that every workflow takes. A default shape would fit only some kernels."""
    return parse_request("any", [], defaults).gpu


def taken(words: Sequence[str], names: tuple[str, ...]) -> tuple[dict[str, str], list[str]]:
    """The values of the named options, and the other words."""
    waiting, values, rest = joined(words), dict[str, str](), []
    while waiting:
        key, equals, value = (word := waiting.pop(0)).partition("=")
        if (name := key.removeprefix("--").lower().replace("-", "_")) not in names:
            rest.append(word)
            continue
        if not equals and word.startswith("--") and waiting:
            value = waiting.pop(0)
        if not (value := value.rstrip(",.;").strip("`")):
            raise Refusal(f"`{name}` needs a value: write `{name}=…`.")
        if values.setdefault(name, value) != value:
            raise Refusal(f"`{name}` is given twice, as {quoted(values[name])} and as {quoted(value)}.")
    return values, rest


def joined(words: Sequence[str]) -> list[str]:
    """Reads `goal = speed` and `goal: speed` as `goal=speed`, and `20 %` or `rows=8, 16` as one word."""
    whole: list[str] = []
    for word in words:
        if whole and ((word.startswith("=") and "=" not in whole[-1]) or word.rstrip(_PUNCTUATION) == "%"):
            whole[-1] += word
        elif whole and _OPEN_LIST.fullmatch(whole[-1]) and _SIZES.fullmatch(word):
            whole[-1] += f" {word}"
        elif whole and _OPEN_OPTION.fullmatch(whole[-1]) and not _NEW_OPTION.match(word):
            whole[-1] = f"{whole[-1][:-1]}={word}"
        else:
            whole.append(word)
    return whole


def _no_option(verb: str, key: str) -> Refusal:
    return Refusal(f"`{verb}` has no option {quoted(key)}. It takes model, gpu, dtype and dimensions such as rows.")


def _refuse_a_card(word: str) -> None:
    for cards, family in _FAMILIES_OF_CARDS.items():
        if re.fullmatch(rf"(nvidia[ _-]?)?{cards}([ _-].*)?", word.lower()):
            raise Refusal(f"`gpu` takes a family, not a card such as {quoted(word)}. Did you mean `gpu={family}`?")


def _options(words: list[str]) -> Iterator[tuple[str, str]]:
    while words:
        if length := _autonomy_phrase(words):
            del words[:length]
            yield "auto", "autonomous"
            continue
        word = words.pop(0)
        if word and not word.strip(_PUNCTUATION):
            continue
        key, equals, value = word.partition("=")
        name = _option_name(key)
        if not equals and word.startswith("--") and words and not words[0].startswith("--"):
            value = words.pop(0)
        if not (value := value.rstrip(_PUNCTUATION)):
            raise Refusal(f"`{name}` needs a value: write `{name}=…`.")
        yield name, value


def _autonomy_phrase(words: list[str]) -> int:
    """How many of the first words ask for autonomy."""
    plain = [word.lower().strip(_PUNCTUATION) for word in words[:4]]
    if plain[0].split() in _AUTONOMY_PHRASES:
        return 1
    return next((len(phrase) for phrase in _AUTONOMY_PHRASES if plain[: len(phrase)] == phrase), 0)


def _option_name(key: str) -> str:
    name = key.removeprefix("--").lower().replace("-", "_")
    if name in _NAMES:
        return _NAMES[name]
    if is_shape_name(name):
        return name
    if name in ("under", "below") or name.startswith("<"):
        raise Refusal('Put a target of several words in quotes: `target="forward under 0.3ms"`.')
    if hint := suggestion(name, [*_NAMES, *SHAPE_NAMES]):
        raise Refusal(f"{quoted(key)} isn't an option.{hint}")
    raise UnknownOption(key)


def _model(word: str) -> str:
    if not _MODEL.fullmatch(word):
        raise Refusal(f"{quoted(word)} isn't a model's name. Use one from Liger's registry, like `llama_3_8b`.")
    return word.lower()
