"""The requests of workflows that work on a model, and how their words are read."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import PurePosixPath
from typing import Any, Literal, Self

from pydantic import Field

from liger_perf_workflows.cases.model import Config
from liger_perf_workflows.options.kernel_requests import MOST_VARIANTS, Searching
from liger_perf_workflows.options.parsing import SWITCH, joined, parse_shared, taken
from liger_perf_workflows.options.values import count, one_of, quoted, shape_value
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import Request, WantedText

_MOST = {"batch_size": 4096, "seq_len": 2**20, "num_layers": 1024}
_SWITCHES = ("checkpointing", "compile")
_STEP_OPTIONS = (*_MOST, "dtype", *_SWITCHES)
_HUB_PAGE = re.compile(r"(?:https?://)?(?:huggingface|hf)\.co/([^/]+/[^/?#]+).*")
_NAME_OR_HUB_ID = re.compile(r"\w[\w.-]{0,95}(/\w[\w.-]{0,95})?", re.ASCII)


class ModelRequest(Request):
    # A name in Liger's benchmark registry, a model type, a Hub id, or the path of a config.
    model: str = Field(max_length=1000)
    config: Config | None = None

    @property
    def is_on_the_hub(self) -> bool:
        return "/" in self.model and not _is_a_path(self.model)

    @property
    def wanted(self) -> WantedText | None:
        if self.config is not None or not _is_a_path(self.model):
            return None
        file = self.model if self.model.endswith(".json") else f"{self.model.rstrip('/')}/config.json"
        return WantedText(file, "json", "the model's config")

    def with_text(self, text: str) -> Self:
        return self.model_copy(update={"config": read_config(text)})

    def typed_options(self) -> dict[str, Any]:
        return {name: value for name, value in super().typed_options().items() if name not in ("model", "config")}

    def option_in_words(self, field: str) -> str:
        if field in ("subject", "model"):
            return f"the model `{self.model}`"
        return "another config" if field == "config" else super().option_in_words(field)


class StepRequest(ModelRequest):
    batch_size: int = Field(default=4, ge=1, le=_MOST["batch_size"])
    seq_len: int = Field(default=2048, ge=2, le=_MOST["seq_len"])
    num_layers: int | None = Field(default=None, ge=1, le=_MOST["num_layers"])
    dtype: Literal["bfloat16", "float16", "float32"] = "bfloat16"
    checkpointing: bool = False
    compile: bool = False

    @property
    def words(self) -> str:
        """What would ask for this step again."""
        options = {name: its for name, its in self.typed_options().items() if name in _STEP_OPTIONS}
        return " ".join([self.model, *(f"{name}={'on' if its is True else its}" for name, its in options.items())])


class TuneRequest(StepRequest, Searching):
    free_on_resume = (*Searching.free_on_resume, "extra_memory")

    max_variants: int = Field(default=16, ge=1, le=MOST_VARIANTS)

    @property
    def revised_kernel(self) -> str:
        """That of the pull request which the job revises."""
        return next((each.part for each in reversed(self.revisions) if each.part), "")

    def may_publish(self, kernel: str) -> bool:
        """A job that revises one pull request changes no other."""
        return self.revised_kernel in ("", kernel)


def read_config(text: str) -> Config:
    try:
        # transformers' own spelling of infinity, since neither PostgreSQL nor a response can hold a bare one.
        config = json.loads(json.dumps(json.loads(text)), parse_constant=lambda name: {"__float__": name})
    except (ValueError, RecursionError) as error:
        raise Refusal(f"The config is not JSON: {error}.") from None
    if not isinstance(config, dict) or not isinstance(config.get("model_type"), str):
        raise Refusal("The config has no `model_type`, so it is no model's `config.json`.")
    return config


def parse_step(words: Sequence[str], defaults: Mapping[str, str]) -> StepRequest:
    return StepRequest.model_validate(_step_fields("step", words, defaults, ["gpu"]))


def parse_tune(words: Sequence[str], defaults: Mapping[str, str]) -> TuneRequest:
    shared = ["gpu", "max_variants", "extra_memory", "only", "autonomous"]
    return TuneRequest.model_validate(_step_fields("tune", words, defaults, shared))


def parse_autopatch(words: Sequence[str], defaults: Mapping[str, str]) -> StepRequest:
    """The step is the one that its pull request reports."""
    return StepRequest.model_validate(_step_fields("autopatch", words, defaults, ["gpu", "autonomous"]))


def split_model(verb: str, words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The fields of a `ModelRequest`, and the other words."""
    first, *rest = joined(words) or [""]
    name = first.removeprefix("model=").rstrip(",;!").removesuffix(".").strip("`<>")
    name = page[1] if (page := _HUB_PAGE.fullmatch(name)) else name
    if not name or name.startswith("--") or "=" in name:
        raise Refusal(f"`{verb}` needs a model first, as in `{verb} gemma2`.")
    if not (_NAME_OR_HUB_ID.fullmatch(name) or (_is_a_path(name) and len(name) <= 1000)):
        raise Refusal(
            f"{quoted(name)} is no model's name. Give one of Liger's benchmark registry, a model type of "
            "transformers', a Hub id such as `Qwen/Qwen3-0.6B`, or a `config.json`."
        )
    path = PurePosixPath(name.removesuffix(".json"))
    stem = path.parent.name if path.name == "config" else path.name
    return {"model": name, "subject": re.sub(r"[^a-z0-9]+", "_", stem.lower()).strip("_")[:56] or "model"}, rest


def _step_fields(verb: str, words: Sequence[str], defaults: Mapping[str, str], shared: list[str]) -> dict[str, Any]:
    model, options = split_model(verb, words)
    own, rest = taken(list(_with_switches_set(options)), _STEP_OPTIONS)
    fields: dict[str, Any] = {name: count(name, own[name], most) for name, most in _MOST.items() if name in own}
    fields |= {name: one_of(name, own[name], SWITCH) for name in _SWITCHES if name in own}
    fields |= {"dtype": shape_value("dtype", own["dtype"])} if "dtype" in own else {}
    if fields.get("seq_len") == 1:
        raise Refusal("`seq_len` can't be 1: the loss is on each next token.")
    return model | fields | parse_shared(verb, rest, defaults, shared, _STEP_OPTIONS)


def _with_switches_set(words: Sequence[str]) -> Iterator[str]:
    """A switch's name alone turns it on, unless the next word is its value."""
    plain = [word.lower().rstrip(",.") for word in words]
    for word, name, following in zip_longest(words, plain, plain[1:]):
        if (switch := name.removeprefix("--")) in _SWITCHES:
            yield f"--{switch}" if following in SWITCH else f"{switch}=on"
        else:
            yield word


def _is_a_path(name: str) -> bool:
    return name.endswith((".json", "/")) or name.startswith(("./", "../", "/", "~")) or name.count("/") > 1
