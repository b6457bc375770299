"""What `compare` is asked, and how its words are read."""

from collections.abc import Mapping, Sequence
from enum import StrEnum

from liger_perf_workflows.options.kernel_requests import KernelRequest
from liger_perf_workflows.options.parsing import parse_sizes, split_kernel, taken
from liger_perf_workflows.options.values import one_of
from liger_perf_workflows.record import Refusal


class SweepMode(StrEnum):
    TOKEN_LENGTH = "token_length"
    MODEL_CONFIG = "model_config"


class CompareRequest(KernelRequest):
    sweep_mode: SweepMode = SweepMode.TOKEN_LENGTH


def parse_compare(words: Sequence[str], defaults: Mapping[str, str]) -> CompareRequest:
    kernel, options = split_kernel("compare", words)
    own, rest = taken(options, ("sweep_mode",))
    modes = {name: one_of(name, value, {mode.value: mode for mode in SweepMode}) for name, value in own.items()}
    request = CompareRequest.model_validate(modes | parse_sizes("compare", kernel, rest, defaults))
    if request.model and request.sweep_mode is SweepMode.MODEL_CONFIG:
        raise Refusal("`sweep_mode=model_config` runs every model, so leave `model` out.")
    return request
