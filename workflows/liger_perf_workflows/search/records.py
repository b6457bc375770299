"""What each stage leaves in the workspace's `records/`."""

from enum import StrEnum

from pydantic import Field

from liger_perf_workflows.cases.case import Casebook
from liger_perf_workflows.judging.calls.timed_shapes import Shapes
from liger_perf_workflows.judging.liger_tests import Gate
from liger_perf_workflows.judging.verification import Rightness, Verification
from liger_perf_workflows.lab.experiments import Counters, Sanitized
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.lab.readings import Measurement, Traces
from liger_perf_workflows.llm.records import LlmUse
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Record
from liger_perf_workflows.revision import Change
from liger_perf_workflows.training.savings import Saving

# How the rejection of a variant starts that may well be right.
GUARDRAIL = "Guardrail: "


class Profile(Record):
    commit: str
    machine: Machine
    casebook: Casebook
    shapes: Shapes
    traces: Traces
    counters: Counters
    tier: str
    notes: list[str] = []


class Variant(Record):
    name: str
    proposer: str
    technique: str
    hypothesis: str
    patch: Patch
    # What `technique` lists, if that is more than one whole.
    parts: list[Change] = []
    # The variant that it was made from. Its technique and hypothesis are about what it adds.
    builds_on: str | None = None
    # The variant of which it has one pass. Its patch starts from the original.
    part_of: str | None = None
    written_by_model: bool = False
    # An index into `ModelUse.calls`.
    from_call: int | None = None
    # The model's draft that it is.
    draft: str | None = None
    # It finishes an earlier variant, as its sweep does, and so takes nothing from the budget of variants.
    is_follow_up: bool = Field(default=False, alias="is_repair")
    # Indices into `Shapes.every` of the cases on which the edit is expected to run.
    witnesses: list[int] = []
    # The patch as it was proposed, if that changed what other GPUs run and so was put behind a check of the GPU.
    ungated: Patch | None = None
    # Whoever brings a file wants to know whether it is right, even if it is slow.
    always_verified: bool = False
    rejection: str = ""
    # If only the guardrail on memory rejects it: the per cent more that it needs.
    needs_memory: int | None = None
    measurements: list[Measurement] = []
    # The attempt that judged it last. Only the figures of one attempt are ever compared.
    attempt: int = 1
    # The full verification. Only a variant that took the lead has one.
    verification: Verification | None = None
    # It took the lead without one, since a later proposer was likely to replace it.
    led_unverified: bool = False

    @property
    def changes(self) -> list[Change]:
        return self.parts or [Change(key=self.patch.digest, words=self.technique)]

    @property
    def may_be_right(self) -> bool:
        return not self.rejection or self.rejection.startswith(GUARDRAIL)

    @property
    def was_gated(self) -> bool:
        return self.ungated is not None

    @property
    def has_led(self) -> bool:
        return (self.verification is not None or self.led_unverified) and not self.rejection


class Draft(Record):
    """A version that a model is working on."""

    patch: Patch
    technique: str
    is_right: bool = False
    # By the job's goal, if it was timed. 0 if it broke a guardrail.
    gain: float | None = None


class Stop(StrEnum):
    NO_MORE_IDEAS = "no proposer had more to offer"
    SMALL_GAINS = "two variants in a row gained under 1%"
    BUDGET = "the budget of variants was spent"
    TARGET_MET = "the target was met"
    AT_THE_LIMIT = "every shape is within 2% of the limit"


class SearchRecord(Record):
    machine: Machine
    shapes: Shapes
    # The original, as this attempt measured it.
    traces: Traces
    attempt: int = 1
    variants: list[Variant] = []
    leader: str | None = None
    # How many of the request's revisions the search has taken up, and how many variants came before the last.
    revisions: int = 0
    revised_after: int = 0
    # The variant that the last one is about.
    revised: str | None = None
    # PyTorch and torch.compile beside the original, at the headline shape.
    pytorch_timings: Measurement | None = Field(default=None, alias="peers")
    llm_use: LlmUse = Field(default=LlmUse(), alias="model_use")
    drafts: dict[str, Draft] = {}
    # What a resumed search goes on from: the proposers that gave way, each one's run of small gains, the
    # digests of the given files that were dealt with, and the variants whose follow-ups are done.
    finished_proposers: list[str] = []
    small_gains: dict[str, int] = {}
    given: list[str] = []
    followed_up: list[str] = []
    stop: Stop | None = None
    notes: list[str] = []


class Offer(Record):
    """The variant that a larger job has put forward, which may not be the search's winner."""

    variant: str


class Report(Record):
    machine: Machine
    variant: str
    patch: Patch
    # Why there is no pull request; empty when there is one.
    failure: str = ""
    verification: Verification | None = None
    sanitized: Sanitized | None = None
    gate: Gate | None = None
    measurements: list[Measurement] = []
    saving: Saving | None = None
    plots: list[str] = []
    notes: list[str] = []

    @property
    def shows_wrong_results(self) -> bool:
        """A lack of time or memory, or a crash, can be the machine's doing."""
        return bool(
            (self.verification and self.verification.verdict is Rightness.WRONG)
            or (self.sanitized and self.sanitized.fault)
            or (self.gate and self.gate.broken.keys() - self.gate.starved)
            or (self.saving and self.saving.has_wrong_losses)
        )
