"""Claude writes the op that the generator refuses. Each version that it hands in is judged at once."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from pydantic import Field

from liger_perf_workflows.create.contribution import Contribution
from liger_perf_workflows.create.judging import Candidate
from liger_perf_workflows.create.records import FirstVersion
from liger_perf_workflows.create.request import CreateRequest
from liger_perf_workflows.judging.verification import Rightness
from liger_perf_workflows.lab.protocol import Lab, StyleFailed
from liger_perf_workflows.llm.access import LlmAccess
from liger_perf_workflows.llm.agent import Agent, Tool
from liger_perf_workflows.llm.records import LlmUse
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.revision import as_told_to_a_model
from liger_perf_workflows.text import markdown
from liger_perf_workflows.workflow import StageContext

_REVISING = "The last of those is about this version of the file. Make that change to it, and no other:"


class HandIn(Tool):
    """Judges a whole version of the op's file against the PyTorch definition. The first that is right is kept."""

    name: ClassVar[str] = "hand_in"
    source: str = Field(max_length=100_000)


@dataclass
class Author:
    context: StageContext[CreateRequest]
    bare: Lab
    contribution: Contribution
    # All its state, so that it goes on from wherever an attempt was stopped.
    record: FirstVersion

    @property
    def llm_use(self) -> LlmUse:
        return self.record.llm_use

    def update_llm_use(self, **changes: object) -> None:
        self._update(llm_use=self.llm_use.model_copy(update=changes))

    def write(self, access: LlmAccess, obstacle: str) -> FirstVersion:
        spent = max(access.allowance.tokens_spent, self.llm_use.tokens_spent)
        self.update_llm_use(token_budget=access.allowance.token_budget, tokens_spent=spent)
        agent = Agent(access, self, [HandIn], self._report)
        if self.llm_use.conversation is None:
            agent.begin(
                Path(__file__).with_name("instructions.md").read_text(encoding="utf-8"), self._briefing(obstacle)
            )
        while self.record.patch is None and isinstance(call := agent.next_call(), HandIn):
            self._report("Judging the model's version")
            if found := self._fault_of(call.source):
                self._update(failure=found)
                agent.answer(found)
        if self.record.patch is None:
            last = f" Its last version: {self.record.failure}" * bool(self.record.failure)
            self._update(failure=f"Claude stopped, since {self.llm_use.stopped_because}.{last}")
        self.update_llm_use(conversation=None)
        return self.record

    def _fault_of(self, source: str) -> str:
        if "tl.int64" not in source:
            return "Row offsets have to be computed in `tl.int64`."
        try:
            patch: Patch = self.bare.restyle(self.contribution.patch(self.bare, source))
        except SyntaxError as error:
            return f"It isn't Python: {error.msg}, at line {error.lineno}."
        except StyleFailed as failure:
            return str(failure)
        with self.bare.with_patch(patch) as patched:
            verification = Candidate(self.contribution, patch, self.bare, patched).verification()
        if verification.verdict is not Rightness.RIGHT:
            return f"{verification.verdict.capitalize()}. {verification.reason}"
        self._update(patch=patch, written_by_model=True, failure="")
        return ""

    def _briefing(self, obstacle: str) -> str:
        op, it = self.contribution.op, self.contribution
        tensors = [
            f"- `{each.name}`: the module's {each.role} `{each.access}`, {each.dtype}, of shape `{each.shape}`"
            for each in op.tensors
        ]
        numbers = [f"- `{each.name}`: the float `{each.access}`, such as {each.value}" for each in op.numbers]
        return markdown.paragraphs(
            f"Write `src/liger_kernel/ops/{it.kernel}.py` for this op.",
            markdown.block(op.source, "python"),
            f"It must define `{it.function}`, with `forward(ctx, {', '.join(op.argument_names)})`. "
            "`shape` is the first tensor's shape:",
            "\n".join([*tensors, *numbers]),
            f"It is tested at the shapes {op.test_shapes} and many others, "
            f"and timed in bfloat16 at {it.timed_shapes[-1]}.",
            f"The generator could not write it. {obstacle}" * bool(obstacle),
            as_told_to_a_model(self.context.request.revisions),
            f"{_REVISING}\n\n{markdown.block(self.record.revised, 'python')}" * bool(self.record.revised),
        )

    def _report(self, doing: str) -> None:
        self.context.observer.saved()
        self.context.observer.step(doing, 0, 1)

    def _update(self, **changes: object) -> None:
        self.record = self.record.model_copy(update=changes)
        self.context.workspace.save("first", self.record)
