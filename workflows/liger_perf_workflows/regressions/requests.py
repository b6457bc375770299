"""Turns the words of `bench`, `check`, `bisect` and `compare` into requests, from a comment or a terminal."""

from collections.abc import Mapping, Sequence

from liger_perf_workflows.options.parsing import UnknownOption, joined, kernel_name, parse_request
from liger_perf_workflows.options.values import one_of, quoted
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import SEVERAL_KERNELS, GpuFamily, Request, SweepMode

# By field of a request, the option that only a search reads.
SEARCH_OPTIONS = {
    "goal": "goal",
    "scope": "scope",
    "max_variants": "variants",
    "target": "target",
    "autonomous": "auto",
}
_SWITCH = {"on": True, "off": False, "true": True, "false": False, "yes": True, "no": False}
_FLAGS = {"force": "force=on", "--force": "force=on", "no-tests": "tests=off", "--no-tests": "tests=off"}


def parse_kernels(verb: str, words: Sequence[str]) -> Request:
    """`[KERNEL…] [options]`, for `bench` and `check`."""
    words = joined(words)
    count = next((at for at, word in enumerate(words) if "=" in word or word.startswith("-")), len(words))
    kernels = list(dict.fromkeys(kernel_name(name) for word in words[:count] for name in word.split(",") if name))
    request = _request(verb, kernels[0] if len(kernels) == 1 else SEVERAL_KERNELS, words[count:])
    return request.model_copy(update={"kernels": kernels})


def parse_bench(words: Sequence[str]) -> tuple[Request, bool, bool]:
    """Also returns whether it is forced, and whether it runs Liger's tests."""
    own, rest = _taken([_FLAGS.get(word.lower().rstrip(",."), word) for word in words], ("force", "tests"))
    forced = one_of("force", own.get("force", "off"), _SWITCH)
    return parse_kernels("bench", rest), forced, one_of("tests", own.get("tests", "on"), _SWITCH)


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


def default_gpu(defaults: Mapping[str, str] | None) -> GpuFamily:
    """The one default of a repository that these take. A default shape would fit only some kernels."""
    return parse_request(SEVERAL_KERNELS, [], defaults).gpu


def _request(verb: str, kernel: str, words: Sequence[str]) -> Request:
    try:
        request = parse_request(kernel, words)
    except UnknownOption as unknown:
        raise _no_option(verb, unknown.key) from unknown
    if idle := [name for field, name in SEARCH_OPTIONS.items() if field in request.model_fields_set]:
        raise _no_option(verb, idle[0])
    return request


def _no_option(verb: str, key: str) -> Refusal:
    return Refusal(f"`{verb}` has no option {quoted(key)}. It takes model, gpu, dtype and dimensions such as rows.")


def _taken(words: Sequence[str], names: tuple[str, ...]) -> tuple[dict[str, str], list[str]]:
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
