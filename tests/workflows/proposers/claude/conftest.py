"""The real SDK against a Messages server on loopback. The turns are fixtures, and the lab's GPU is made up."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest

from fixtures.messages_server import serving
from fixtures.model_turns import turn
from liger_perf_workflows.llm import client
from liger_perf_workflows.llm.access import Allowance, LlmAccess


@dataclass
class Model:
    answers: list
    calls: list = field(default_factory=list)
    access: LlmAccess | None = None

    def answer(self, call):
        self.calls.append(call)
        return self.answers.pop(0) if self.answers else turn(text="It is at the limit.")

    def told(self, call):
        """The blocks of the last message of that request."""
        return self.calls[call].request["messages"][-1]["content"]

    def results(self, call):
        return [each["content"] for each in self.told(call)]


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    monkeypatch.setattr(client, "time", SimpleNamespace(sleep=(taken := []).append))
    return taken


@pytest.fixture
def model():
    def start(*answers, **allowance):
        made = Model(list(answers))
        url = stack.enter_context(serving(made.answer))
        made.access = LlmAccess(Allowance(**allowance), url, api_key="sk-a-users-key")
        return made

    with ExitStack() as stack:
        yield start
