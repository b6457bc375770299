import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Annotated

import anthropic
import pytest
import uvicorn
from fastapi import FastAPI, Header, HTTPException

from fixtures.made_up import Job
from fixtures.messages_server import Error, Stream, error_event, reply_events, serving
from fixtures.model_turns import call, edit, submit, turn
from liger_perf_bot.runner_api import llm_relay
from liger_perf_workflows.llm.access import RELAY, Allowance, through_relay
from liger_perf_workflows.llm.client import request_sha256

KEY, TOKEN, JOB = "sk-the-bots-key", "a-jobs-token", 7
MOST_OUTPUT = 1000
OWN_TOOL = {"name": "read", "description": "Reads.", "input_schema": {"type": "object"}}
RESULT = {"type": "tool_result", "tool_use_id": "a"}
REPLY = reply_events("Hello", "upstream", input_tokens=30, cache_read_input_tokens=60, output_tokens=10)


def said(text):
    return [{"role": "user", "content": [{"type": "text", "text": text}]}]


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@dataclass
class Relay:
    answers: list
    budget: int
    calls: list = field(default_factory=list)
    spent: int = 0
    url: str = ""

    def answer(self, call):
        self.calls.append(call)
        return self.answers.pop(0)

    def reserve(self, job, tokens):
        if fits := job == JOB and self.spent + tokens <= self.budget:
            self.spent += tokens
        return fits

    def refund(self, job, tokens):
        self.spent -= tokens

    def open(self, token=TOKEN, **changes):
        request = {"model": "the-dearest", "max_tokens": MOST_OUTPUT, "messages": said("Hi"), "stream": True}
        client = anthropic.Anthropic(api_key=token, base_url=self.url, max_retries=0)
        return client.messages.create(**request | changes)

    def ask(self, **changes):
        return [event.type for event in self.open(**changes)]

    def refusal(self, **changes):
        with pytest.raises(anthropic.APIStatusError) as refused:
            self.ask(**changes)
        return refused.value


def job_of_token(authorization: Annotated[str, Header()] = "") -> int:
    if authorization != f"Bearer {TOKEN}":
        raise HTTPException(401)
    return JOB


@pytest.fixture
def start():
    def start(*answers, budget=10_000, key=KEY, upstream_url=None):
        made = Relay(list(answers), budget)
        upstream = key and llm_relay.Upstream(
            key, "the-operators", upstream_url or stack.enter_context(serving(made.answer))
        )
        app = FastAPI()
        app.include_router(llm_relay.routes(upstream, job_of_token, llm_relay.Ledger(made.reserve, made.refund)))
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        made.url = f"http://127.0.0.1:{listener.getsockname()[1]}{RELAY}"
        return made

    with ExitStack() as stack:
        yield start


def test_a_call_goes_on_with_the_bots_key_and_model_and_costs_what_it_used(start):
    bot = start(Stream(REPLY))
    assert bot.ask(extra_headers={"anthropic-beta": "more"}) == [event["type"] for event in REPLY]
    (sent,) = bot.calls
    assert (sent.request["model"], bot.spent, "anthropic-beta" in sent.headers) == ("the-operators", 100, False)
    sdks_own = anthropic.Anthropic(api_key=KEY, base_url=bot.url).default_headers
    for name in ("Authorization", "anthropic-version"):
        assert sent.headers[name.lower()] == sdks_own[name]


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({"token": "another"}, 401),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, 400),
        ({"tools": [OWN_TOOL | {"type": "code_execution_20250825"}]}, 400),
        ({"tools": [OWN_TOOL | {"allowed_callers": ["code_execution_20250825"]}]}, 400),
        ({"extra_body": {"mcp_servers": []}}, 400),
        ({"messages": [{"role": "user", "content": [RESULT | {"content": [{"type": "document"}]}]}]}, 400),
        ({"messages": [{"role": "assistant", "content": [{"type": "server_tool_use", "id": "a"}]}]}, 400),
        ({"messages": [{"role": "user", "content": [{"type": "image", "source": {"type": "url", "url": "x"}}]}]}, 400),
        ({"extra_body": {"speed": "fast"}}, 400),
        ({"stream": False}, 400),
        ({"max_tokens": 64_000}, 400),
        ({"messages": said("x" * 2**20)}, 413),
        ({"max_tokens": 10_000}, 402),
        ({"messages": said("x" * 10_000)}, 402),
    ],
)
def test_what_is_refused_never_leaves_the_bot(start, changes, status):
    bot = start()
    assert (bot.refusal(**changes).status_code, bot.calls, bot.spent) == (status, [], 0)


def test_a_searchs_calls_pass_unchanged_and_both_sides_count_the_same_tokens(start, tmp_path):
    answers = Stream(REPLY[:3]), turn(edit(0.5), call("shell")), turn(submit())
    bot = start(*answers, budget=200_000)
    access = through_relay(
        Allowance(model="the-operators", token_budget=bot.budget), bot.url.removesuffix(RELAY), TOKEN
    )
    job = Job(tmp_path, max_variants=1).search(llm=access)
    use = job.search_record.llm_use
    assert (job.offered, use.tokens_spent) == (["v1"], bot.spent)
    assert [each.request_sha256 for each in use.calls] == [request_sha256(each.request) for each in bot.calls]


def test_with_no_key_there_is_no_relay(start, said):
    said(start(key=None).refusal().message)


def test_a_call_in_flight_holds_its_share_of_the_budget(start):
    go_on = threading.Event()

    def slowly():
        yield REPLY[0]
        go_on.wait(20)
        yield from REPLY[1:]

    bot = start(Stream(slowly()), Stream(REPLY), budget=2 * MOST_OUTPUT)
    first = bot.open()
    assert (next(first).type, bot.refusal().status_code) == ("message_start", 402)
    go_on.set()
    assert list(first)[-1].type == bot.ask()[-1] == "message_stop"
    assert bot.spent == 200


@pytest.mark.parametrize("broken", [False, True])
def test_a_cut_stream_costs_all_the_output_that_it_could_have_had(start, broken):
    bot = start(Stream(REPLY[:3], broken))
    assert (bot.ask()[-1], bot.spent) == ("content_block_delta", 90 + MOST_OUTPUT)


def test_an_overload_in_place_of_the_first_event_costs_nothing(start):
    bot = start(Stream([error_event("Overloaded", "overloaded_error")]))
    with pytest.raises(anthropic.APIStatusError):
        bot.ask()
    wait_until(lambda: bot.spent == 0)


def test_a_runner_that_hangs_up_pays_and_ends_the_call(start):
    ended = threading.Event()

    def endlessly():
        try:
            yield from REPLY[:2]
            while not time.sleep(0.01):
                yield REPLY[2]
        finally:
            ended.set()

    bot = start(Stream(endlessly()))
    with bot.open() as stream:
        next(stream)
    assert ended.wait(20)
    wait_until(lambda: bot.spent == 90 + MOST_OUTPUT)


def test_anthropics_refusal_is_passed_on_for_free_and_without_the_key(start):
    bot = start(Error(429, f"Too many calls with {KEY}", {"retry-after": "3"}), Error(401, "invalid x-api-key"))
    limited, unknown = bot.refusal(), bot.refusal()
    assert (limited.status_code, limited.response.headers["retry-after"]) == (429, "3")
    assert limited.body["error"]["message"] == "Too many calls with [key]"
    assert ("refused the bot's key" in unknown.message, bot.spent) == (True, 0)


def test_an_upstream_that_is_down_costs_nothing(start):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        bot = start(upstream_url=f"http://127.0.0.1:{not_listening.getsockname()[1]}")
        assert (bot.refusal().status_code, bot.spent) == (502, 0)


def test_the_bot_starts_without_the_sdk():
    imports = "import sys, liger_perf_bot.app; sys.exit('anthropic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", imports]).returncode == 0
