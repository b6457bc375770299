"""The real SDK against a Messages server on loopback. The replies are fixtures, and the lab's GPU is made up."""

import json
import re
from contextlib import ExitStack
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest

from fixtures.made_up import FILE, OPENING, SOURCE, Job, MadeUpLab, Offers
from fixtures.messages_server import Error, Stream, error_event, reply_events, serving
from liger_perf_workflows.liger.paths import Folder, kernel_names
from liger_perf_workflows.llm import client
from liger_perf_workflows.llm.access import Allowance, LlmAccess
from liger_perf_workflows.llm.client import request_sha256
from liger_perf_workflows.llm.records import Exchange
from liger_perf_workflows.llm.tokens import LONGEST_REPLY_TOKENS
from liger_perf_workflows.proposers.claude import prompt
from liger_perf_workflows.search.records import Stop
from tests.workflows.stopping import Stopped, StopsAt

KEY = "sk-a-users-key"
USAGE = {"input_tokens": 100, "cache_read_input_tokens": 700, "output_tokens": 200}
AT_ONCE = {"retry-after-ms": "1"}


def idea(share=0.8, *, find="{}", replace=None, path=FILE, told=None, **fields):
    replace = replace or json.dumps({"forward": share, "backward": share} | (told or {}))
    edits = [{"path": path, "find": find, "replace": replace}]
    return json.dumps(
        {"hypothesis": "Fewer passes.", "technique": "tiles", "base": "original", "edits": edits} | fields
    )


def says(text, stop_reason="end_turn"):
    return Stream(reply_events(text, "the-model", stop_reason, **USAGE))


NO_MORE = says(idea(edits=[], hypothesis="It is at the limit."))


@dataclass
class Model:
    answers: list
    calls: list = field(default_factory=list)
    access: LlmAccess | None = None

    def answer(self, call):
        self.calls.append(call)
        answer = self.answers.pop(0) if self.answers else NO_MORE
        return says(answer) if isinstance(answer, str) else answer

    def last_words(self, call):
        return self.calls[call].request["messages"][-1]["content"][-1]["text"]


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    monkeypatch.setattr(client, "time", SimpleNamespace(sleep=(taken := []).append))
    return taken


@pytest.fixture
def model():
    def start(*answers, **allowance):
        made = Model(list(answers))
        made.access = LlmAccess(Allowance(**allowance), stack.enter_context(serving(made.answer)), api_key=KEY)
        return made

    with ExitStack() as stack:
        yield start


def failures(job):
    return [call.failure for call in job.search_record.llm_use.calls if call.failure]


def test_a_models_variant_is_judged_and_offered_as_a_models(tmp_path, model, said):
    claude = model(idea(0.8), token_budget=500_000)
    job = Job(tmp_path).search({"forward": 0.9}, llm=claude.access)
    assert [(each.variant, each.written_by_model) for each in job.outcome.choices] == [("v2", True), ("v1", False)]
    said(job.outcome.message)
    assert claude.calls[0].headers["authorization"] == f"Bearer {KEY}"
    assert job.search_record.llm_use.calls[0].request_sha256 == request_sha256(claude.calls[0].request)
    assert not [path for path in tmp_path.rglob("*.*") if KEY in path.read_text()]


def test_the_prefix_is_cached_and_unchanged_and_every_earlier_note_follows_it(tmp_path, model):
    claude = model(idea(0.8))
    Job(tmp_path).search({"forward": 0.9, "technique": "more warps"}, {"wrong": "smoke"}, llm=claude.access)
    first, second = (call.request for call in claude.calls)
    briefing, notes = second["messages"][0]["content"]
    assert (first["system"], first["messages"][0]["content"][0]) == (second["system"], briefing)
    assert ["cache_control" in block for block in (*second["system"], briefing, notes)] == [True, True, False]
    assert f"`{FILE}`:\n\n```python\n{SOURCE}```" in briefing["text"]
    assert "reaches 50% of the memory limit" in briefing["text"]
    for earlier in ("more warps", "it overwrites `x`", "Fewer passes.", "the leader changes, version `v3`"):
        assert earlier in notes["text"]


def test_an_edit_may_build_on_a_variant_and_is_still_a_patch_to_the_original(tmp_path, model):
    claude = model(idea(base="v1", find='"name"', replace='"backward": 0.5, "name"'))
    (change,) = Job(tmp_path).search({"forward": 0.9}, llm=claude.access).outcome.choices[0].patch.files.values()
    assert (change.before, json.loads(change.after.removeprefix(OPENING))) == (
        SOURCE,
        {"forward": 0.9, "backward": 0.5, "name": "v1"},
    )


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        ("Here is my idea", "Invalid JSON"),
        ("", "Invalid JSON"),
        ("\ud83d", "Invalid JSON"),
        (idea(edits="none"), "schema at `edits`"),
        (idea(base="v9"), "There is no version `v9`"),
        (idea(path="src/liger_kernel/ops/utils.py"), "may change only"),
        (idea(find="absent"), "occurs 0 times"),
        (idea(find=""), "occurs 16 times"),
        (idea(replace="def ("), "isn't Python"),
        (idea(replace="\0"), "The edited"),
        (idea(replace="{}"), "leave the original as it is"),
    ],
)
def test_a_reply_that_gives_no_patch_is_counted_and_gets_a_repair_round(tmp_path, model, reply, complaint, said):
    claude = model(reply, idea(0.8))
    job = Job(tmp_path, max_variants=1).search(llm=claude.access)
    assert (job.offered, len(claude.calls), complaint in claude.last_words(1)) == (["v1"], 2, True)
    assert [complaint in failure for failure in failures(job)] == [True]
    said(job.outcome.message)


@pytest.mark.parametrize(
    ("told", "complaint"),
    [
        ({"wrong": "smoke"}, "it overwrites `x`"),
        ({"wrong": "stress"}, "it overwrites `x`"),
        ({"crashes": 1}, "SIGSEGV"),
        ({"ugly": 1}, "F821"),
        ({"other": {"forward": 2}}, "Guardrail"),
    ],
)
def test_a_rejected_variant_gets_a_repair_round_beyond_the_budget_of_variants(tmp_path, model, told, complaint, said):
    first = idea(0.5, told=told)
    claude = model(first, idea(0.8))
    job = Job(tmp_path, max_variants=1).search(llm=claude.access)
    assert (job.offered, job.search_record.stop, complaint in claude.last_words(1)) == (["v2"], Stop.BUDGET, True)
    said(job.outcome.message)
    assert claude.calls[1].request["messages"][1] == {"role": "assistant", "content": [{"type": "text", "text": first}]}


@pytest.mark.parametrize("repair", [idea(0.6, told={"wrong": "smoke"}), idea(edits=[]), "{"])
def test_there_is_one_repair_round_and_then_a_new_idea(tmp_path, model, repair):
    claude = model(idea(0.5, told={"wrong": "smoke"}), repair, idea(0.8))
    job = Job(tmp_path, max_variants=2).search(llm=claude.access)
    assert ([len(call.request["messages"]) for call in claude.calls], len(job.offered)) == ([1, 3, 1], 1)


def test_a_repeated_variant_is_not_judged_twice(tmp_path, model):
    job = Job(tmp_path).search(llm=model(idea(0.8), idea(0.8), idea(0.7)).access)
    assert (job.offered, failures(job)) == (["v2", "v1"], ["The edits give the same code as v1."])


@pytest.mark.parametrize(
    ("stop_reason", "cause"),
    [
        ("max_tokens", "ran past"),
        ("schema_enforcement_failed", "schema"),
        ("pause_turn", "paused"),
        ("tool_use", "asked for a tool"),
        ("a_new_reason", "`a_new_reason`"),
    ],
)
def test_an_unfinished_reply_is_never_used_and_the_next_question_says_why(tmp_path, model, stop_reason, cause):
    claude = model(says(idea(0.5), stop_reason), says(idea(0.8), "stop_sequence"))
    job = Job(tmp_path, max_variants=1).search(llm=claude.access)
    assert "+" + OPENING + json.dumps({"forward": 0.8, "backward": 0.8}) in job.outcome.choices[0].patch.diff
    assert (cause in failures(job)[0], cause in claude.last_words(1)) == (True, True)


WHOLE_TEXT = says(idea(0.5)).events[:-2]


@pytest.mark.parametrize(
    "cut",
    [
        Stream(WHOLE_TEXT),
        Stream(WHOLE_TEXT, broken=True),
        Stream([*WHOLE_TEXT, error_event("Overloaded", "overloaded_error")]),
    ],
)
def test_a_cut_stream_is_paid_for_in_full_and_asked_again(tmp_path, model, cut):
    claude = model(cut, idea(0.8))
    job = Job(tmp_path, max_variants=1).search(llm=claude.access)
    assert (claude.calls[0].body, len(failures(job))) == (claude.calls[1].body, 1)
    assert "0.8" in job.outcome.choices[0].patch.diff
    assert job.search_record.llm_use.tokens_spent == 800 + LONGEST_REPLY_TOKENS + 1000


@pytest.mark.parametrize(
    ("answers", "cause"),
    [
        ([says(idea(0.5), "refusal")], "declined to answer"),
        ([says(idea(0.5), "model_context_window_exceeded")], "context window"),
        ([Error(401, f"{KEY} is not a key")], "\\[key\\] is not a key"),
        ([Error(529, "Overloaded", AT_ONCE)] * 3 * (len(client.PAUSE_SECONDS) + 1), "Overloaded"),
        ([Stream([])] * 4, "4 calls in a row failed"),
        (["{"] * 4, "4 calls in a row failed"),
    ],
)
def test_when_the_model_is_of_no_use_the_job_keeps_what_it_has(tmp_path, model, answers, cause):
    claude = model(*answers, idea(0.5))
    job = Job(tmp_path).search({"forward": 0.9}, llm=claude.access)
    assert (job.offered, len(claude.calls)) == (["v1"], len(answers))
    assert cause in job.outcome.message.partition("was asked no more")[2].partition("\n")[0]


@pytest.mark.parametrize("status", [429, 529])
def test_an_overload_that_outlasts_the_sdks_retries_is_waited_out_for_free(tmp_path, model, pauses, status):
    job = Job(tmp_path, max_variants=1).search(llm=model(*[Error(status, "Busy", AT_ONCE)] * 7, idea(0.8)).access)
    assert (job.offered, failures(job), pauses) == (["v1"], [], [5, 15])
    assert job.search_record.llm_use.tokens_spent == 1000


def test_a_limit_that_waiting_cannot_lift_is_not_waited_for(tmp_path, model, pauses):
    claude = model(Error(429, "The month's limit is spent", {"x-should-retry": "false"}), idea(0.8))
    assert (Job(tmp_path).search(llm=claude.access).offered, len(claude.calls), pauses) == ([], 1, [])


@pytest.mark.parametrize(("kind", "waited"), [("overloaded_error", [30]), ("api_error", [])])
def test_an_overload_in_the_middle_of_a_reply_is_followed_by_a_pause(tmp_path, model, pauses, kind, waited):
    claude = model(Stream([*WHOLE_TEXT, error_event("No room", kind)]), idea(0.8))
    assert (Job(tmp_path).search(llm=claude.access).offered, pauses) == (["v1"], waited)


@pytest.mark.parametrize("workspace_id", [None, "wrkspc_01"])
def test_a_call_names_the_workspace_if_there_is_one(tmp_path, model, workspace_id):
    claude = model()
    Job(tmp_path).search(llm=LlmAccess(Allowance(), claude.access.base_url, KEY, workspace_id))
    assert [call.headers.get("anthropic-workspace-id") for call in claude.calls] == [workspace_id]


def test_thinking_is_no_part_of_the_reply(tmp_path, model):
    start, *rest = says(idea(0.8)).events
    thinking = [
        {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking", "thinking": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "thinking_delta", "thinking": "Hm."}},
        {"type": "ping"},
    ]
    assert Job(tmp_path).search(llm=model(Stream([start, *thinking, *rest])).access).offered == ["v1"]


def test_no_call_is_made_that_could_pass_the_budget(tmp_path, model):
    costly = Stream(reply_events(idea(0.8), "the-model", input_tokens=20_000, output_tokens=30_000))
    claude = model(costly, idea(0.5), token_budget=130_000, tokens_spent=40_000)
    job = Job(tmp_path).search(llm=claude.access)
    assert (job.offered, len(claude.calls)) == (["v1"], 1)
    assert "spent 90,000 of its 130,000 tokens" in job.outcome.message
    assert "which the budget doesn't cover" in job.outcome.message


def test_with_no_key_the_report_says_so_and_no_budget_is_kept_back(tmp_path, said):
    job = Job(tmp_path, max_variants=2).search({"forward": 0.9}, {"forward": 0.8})
    assert job.offered == ["v2", "v1"]
    said(job.outcome.message)


def test_a_runner_without_isolation_never_asks_the_model(tmp_path, model):
    claude, lab = model(idea(0.8)), MadeUpLab()
    lab.runs_untrusted_code = False
    message = Job(tmp_path, lab).search({"forward": 0.9}, llm=claude.access).outcome.message
    assert (claude.calls, "rewrites ran: this runner can't isolate" in message) == ([], True)


def test_a_models_words_stay_text(tmp_path, model):
    words = "@all <img src=x> | [a](http://b)\n# c"
    claude = model(idea(base=words), idea(0.8, technique=words, hypothesis=words), Error(400, words))
    message = Job(tmp_path).search(llm=claude.access).outcome.message
    prose = re.sub(r"`[^`\n]*`", "", message)
    assert prose.count("@\u200ball &lt;img src=x&gt; \\| \\[a\\]") == 4
    assert not re.search(r"@all|<img|\n# c", prose)


def test_a_resumed_search_sends_its_open_question_again_although_its_timings_differ(tmp_path, model):
    class Dies(Model):
        def answer(self, call):
            self.left = {path: path.read_bytes() for path in tmp_path.rglob("*.json")}
            return super().answer(call)

    with serving((dying := Dies([])).answer) as url:
        Job(tmp_path).search({"forward": 0.9}, llm=LlmAccess(Allowance(), url, api_key=KEY))
    claude, job = model(idea(0.8)), Job(tmp_path, MadeUpLab(share_of_limit=0.3))
    for path, content in dying.left.items():
        path.write_bytes(content)
    assert job.search({"forward": 0.9}, llm=claude.access).offered == ["v2", "v1"]
    assert claude.calls[0].body == dying.calls[0].body
    assert b"reaches 30%" in claude.calls[1].body


@pytest.mark.parametrize("step", ["Judging v1", "Asking the model for a repair", "Judging v2"])
def test_a_resumed_search_pays_for_no_reply_twice(tmp_path, model, step):
    claude = model(idea(0.5, told={"wrong": "smoke"}), idea(0.8))
    with pytest.raises(Stopped):
        Job(tmp_path, max_variants=1).search(llm=claude.access, observer=StopsAt(step))
    job = Job(tmp_path, max_variants=1).search(llm=claude.access)
    assert (job.offered, len(claude.calls), job.search_record.llm_use.tokens_spent) == (["v2"], 2, 2000)


def test_a_models_leader_is_not_run_again_on_a_runner_without_isolation(tmp_path, model):
    claude, lab = model(idea(0.5)), MadeUpLab()
    with pytest.raises(Stopped):
        Job(tmp_path).search({"forward": 0.9}, llm=claude.access, observer=StopsAt("Timing PyTorch"))
    lab.runs_untrusted_code = False
    assert Job(tmp_path, lab).search({"forward": 0.9}, llm=claude.access).offered == ["v1"]
    assert not [each for each in lab.asked if each.patch and "0.5" in each.patch.diff]


def test_a_search_that_ended_with_no_key_goes_on_with_one(tmp_path, model):
    Job(tmp_path).search(Offers([{"forward": 0.9}]))
    job = Job(tmp_path).search(Offers([{"forward": 0.9}]), llm=model(idea(0.8)).access)
    assert (job.offered, "Only the sweep" in job.outcome.message) == (["v2", "v1"], False)


def test_the_instructions_name_no_kernel(liger):
    (instructions,) = prompt.request("a-model", Exchange(briefing="", notes=""))["system"]
    kernels = kernel_names(Folder(liger))
    spellings = [name.replace("_", "[-_ ]?") for name in kernels]
    assert len(kernels) > 20
    assert not re.findall(rf"\b(?:{'|'.join(spellings)})\b", instructions["text"], re.IGNORECASE)
