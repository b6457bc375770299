"""What `bench`, `bisect` and `check` are asked, and how their words are read."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import Field

from liger_perf_workflows.liger.paths import KERNEL_NAME
from liger_perf_workflows.options.kernel_requests import KernelRequest
from liger_perf_workflows.options.model_requests import StepRequest, parse_step
from liger_perf_workflows.options.parsing import SWITCH, joined, kernel_name, parse_sizes, split_kernel, taken
from liger_perf_workflows.options.values import one_of
from liger_perf_workflows.record import Record, Refusal
from liger_perf_workflows.regressions.check_state import Watch

# The subject of a job that finds its kernels, or is given several.
SEVERAL_KERNELS = "kernels"
_NOT_TYPED = ("span", "kernels", "steps")
_FLAGS = {"force": "force=on", "--force": "force=on", "no-tests": "tests=off", "--no-tests": "tests=off"}


class Span(Record):
    """The commits of a job that compares several. Whoever starts the job resolves them to SHAs."""

    # First parents, oldest first, from the earliest commit that the job compares with. The last is the head.
    commits: list[str] = Field(min_length=1)
    # Measures a kernel even if only comments changed; a check, even if nothing did.
    forced: bool = False
    with_tests: bool = True
    watch: Watch = Watch()
    # For `bench`: the changed files under `src/`, and the patterns of those that need no judging.
    paths: list[str] = []
    exempt: list[str] = []

    @property
    def head(self) -> str:
        return self.commits[-1]


class SpanRequest(KernelRequest):
    span: Span | None = None

    @property
    def pinned(self) -> Span:
        if self.span is None:
            raise Refusal("The job names no commits to compare.")
        return self.span

    @property
    def head(self) -> str | None:
        return self.span.head if self.span else None

    @property
    def other_commits(self) -> set[str]:
        return {*self.span.commits, *self.span.watch.commits} if self.span else set()

    def over(self, span: Span) -> Self:
        return self.model_copy(update={"span": span})

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"autonomous", "span"})

    def typed_options(self) -> dict[str, Any]:
        return {name: value for name, value in super().typed_options().items() if name not in _NOT_TYPED}


class KernelsRequest(SpanRequest):
    subject: str = Field(default=SEVERAL_KERNELS, alias="kernel", pattern=KERNEL_NAME)
    # Empty means every kernel that changed.
    kernels: list[Annotated[str, Field(pattern=KERNEL_NAME)]] = []
    # For `check`: the training steps that it watches too.
    steps: list[StepRequest] = Field(default=[], exclude_if=lambda steps: not steps)

    @property
    def label(self) -> str:
        return " ".join(self.kernels)


class BenchRequest(KernelsRequest):
    force: bool = False
    tests: bool = True

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {"kernel": self.kernel if len(self.kernels) == 1 else None}

    def again(self) -> Self:
        return self.model_copy(update={"span": None, "force": self.pinned.forced, "tests": self.pinned.with_tests})


class BisectRequest(SpanRequest):
    # As they were typed.
    good: str = ""
    bad: str = ""

    def again(self) -> Self:
        return self.model_copy(update={"span": None, "good": self.pinned.commits[0], "bad": self.pinned.head})


def parse_check(words: Sequence[str], defaults: Mapping[str, str]) -> KernelsRequest:
    return KernelsRequest.model_validate(_kernels_and_sizes("check", words, defaults))


def watched_name(step: StepRequest) -> str:
    """What a check calls it, where it would name a kernel."""
    return f"step_{step.subject}"


def parse_watched_steps(lines: Sequence[str]) -> list[StepRequest]:
    """Each line is what would follow `step` in a command."""
    steps = [parse_step(line.split(), {}) for line in lines]
    if len({each.subject for each in steps}) < len(steps):
        raise Refusal("A check watches one step of each model.")
    return steps


def parse_bench(words: Sequence[str], defaults: Mapping[str, str]) -> BenchRequest:
    own, rest = taken([_FLAGS.get(word.lower().rstrip(",."), word) for word in words], ("force", "tests"))
    switches = {name: one_of(name, value, SWITCH) for name, value in own.items()}
    return BenchRequest.model_validate(switches | _kernels_and_sizes("bench", rest, defaults))


def parse_bisect(words: Sequence[str], defaults: Mapping[str, str]) -> BisectRequest:
    kernel, options = split_kernel("bisect", words)
    refs, rest = taken(options, ("good", "bad"))
    if len(refs) < 2:
        raise Refusal("`bisect` needs both ends: write `good=REF bad=REF`.")
    return BisectRequest.model_validate(refs | parse_sizes("bisect", kernel, rest, defaults))


def _kernels_and_sizes(verb: str, words: Sequence[str], defaults: Mapping[str, str]) -> dict[str, Any]:
    words = joined(words)
    count = next((at for at, word in enumerate(words) if "=" in word or word.startswith("-")), len(words))
    kernels = list(dict.fromkeys(kernel_name(name) for word in words[:count] for name in word.split(",") if name))
    subject = kernels[0] if len(kernels) == 1 else SEVERAL_KERNELS
    return parse_sizes(verb, subject, words[count:], defaults) | {"kernels": kernels}
