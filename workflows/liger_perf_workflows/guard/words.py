"""Turns the words of `bench`, `check`, `bisect` and `compare` into requests, from a comment or a terminal."""

from collections.abc import Sequence

from liger_perf_workflows.option_values import one_of, quoted
from liger_perf_workflows.options import kernel_name, parse_request
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import SEVERAL_KERNELS, Request, SweepMode

_SEARCH_OPTIONS = {
    "goal": "goal",
    "scope": "scope",
    "max_variants": "variants",
    "target": "target",
    "autonomous": "auto",
}


def parse_kernels(verb: str, words: Sequence[str]) -> Request:
    """`[KERNEL…] [options]`, for `bench` and `check`."""
    count = next((at for at, word in enumerate(words) if "=" in word or word.startswith("-")), len(words))
    kernels = list(dict.fromkeys(map(kernel_name, words[:count])))
    request = _request(verb, kernels[0] if len(kernels) == 1 else SEVERAL_KERNELS, words[count:])
    return request.model_copy(update={"kernels": kernels})


def parse_bisect(kernel: str, words: Sequence[str]) -> tuple[Request, str, str]:
    """Also returns the good and the bad ref, as they were typed."""
    refs, rest = _taken(words, ("good", "bad"))
    if len(refs) < 2:
        raise Refusal("`bisect` needs both ends: write `good=REF bad=REF`.")
    return _request("bisect", kernel, rest), refs["good"], refs["bad"]


def parse_compare(kernel: str, words: Sequence[str]) -> Request:
    own, rest = _taken(words, ("sweep_mode",))
    modes = {mode.value: mode for mode in SweepMode}
    mode = one_of("sweep_mode", own["sweep_mode"], modes) if own else SweepMode.TOKEN_LENGTH
    request = _request("compare", kernel, rest)
    if request.model and mode is SweepMode.MODEL_CONFIG:
        raise Refusal("`sweep_mode=model_config` runs every model, so leave `model` out.")
    return request.model_copy(update={"sweep_mode": mode})


def _request(verb: str, kernel: str, words: Sequence[str]) -> Request:
    request = parse_request(kernel, words)
    if idle := [name for field, name in _SEARCH_OPTIONS.items() if field in request.model_fields_set]:
        raise Refusal(f"`{verb}` has no option `{idle[0]}`. It takes model, gpu, dtype and dimensions such as rows.")
    return request


def _taken(words: Sequence[str], names: tuple[str, ...]) -> tuple[dict[str, str], list[str]]:
    """The values of the named options, and the other words."""
    waiting, values, rest = list(words), dict[str, str](), []
    while waiting:
        key, equals, value = (word := waiting.pop(0)).partition("=")
        if (name := key.removeprefix("--").lower().replace("-", "_")) not in names:
            rest.append(word)
            continue
        if not equals and word.startswith("--") and waiting:
            value = waiting.pop(0)
        if not (value := value.strip("`")):
            raise Refusal(f"`{name}` needs a value: write `{name}=…`, with no spaces around the sign.")
        if values.setdefault(name, value) != value:
            raise Refusal(f"`{name}` is given twice, as {quoted(values[name])} and as {quoted(value)}.")
    return values, rest
