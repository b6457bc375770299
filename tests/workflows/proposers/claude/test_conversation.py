import pytest

from fixtures.made_up import Job, MadeUpLab, Offers, WithTwoPasses, two_passes
from fixtures.messages_server import Error, Stream, error_event
from fixtures.model_turns import call, edit, idea, submit, turn
from liger_perf_workflows.lab.experiments import Verify
from liger_perf_workflows.llm import client
from liger_perf_workflows.llm.access import Allowance, LlmAccess
from liger_perf_workflows.llm.agent import MOST_TURNS
from liger_perf_workflows.llm.client import request_sha256
from liger_perf_workflows.llm.tokens import LONGEST_REPLY_TOKENS
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.revision import Revision
from liger_perf_workflows.search.records import Stop
from tests.workflows.stopping import Stopped, StopsAt

AT_ONCE = {"retry-after-ms": "1"}
UNFINISHED = idea(0.5).events[:-2]


def failures(job):
    return [call.failure for call in job.search_record.llm_use.calls if call.failure]


def test_each_request_only_adds_to_the_one_before_and_sends_thinking_back_as_it_came(tmp_path, model):
    start, *rest = turn(asked := edit(), text="First.").events
    thinking = [
        {"type": "content_block_start", "index": 9, "content_block": {"type": "thinking", "thinking": ""}},
        {"type": "content_block_delta", "index": 9, "delta": {"type": "thinking_delta", "thinking": "Hm."}},
        {"type": "content_block_delta", "index": 9, "delta": {"type": "signature_delta", "signature": "c2ln"}},
        {"type": "content_block_start", "index": 8, "content_block": {"type": "redacted_thinking", "data": "eA=="}},
        {"type": "ping"},
    ]
    claude = model(Stream([start, *thinking, *rest]), turn(submit()))
    job = Job(tmp_path).search(llm=claude.access)
    *earlier, last = (each.request for each in claude.calls)
    assert all(each == last | {"messages": last["messages"][: len(each["messages"])]} for each in earlier)
    assert last["messages"][1]["content"] == [
        {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"},
        {"type": "redacted_thinking", "data": "eA=="},
        {"type": "text", "text": "First."},
        {"type": "tool_use", **asked},
    ]
    assert [each.request_sha256 for each in job.search_record.llm_use.calls] == list(
        map(request_sha256, [*earlier, last])
    )


def test_the_model_is_not_asked_again_once_the_variants_are_spent(tmp_path, model):
    claude = model(idea(0.8), idea(0.5, "d2"))
    job = Job(tmp_path, max_variants=1).search(llm=claude.access)
    assert (job.offered, job.search_record.stop, len(claude.calls)) == (["v1"], Stop.BUDGET, 1)


@pytest.mark.parametrize(
    ("stop_reason", "cause"), [("max_tokens", "ran past"), ("pause_turn", "paused"), ("a_new_reason", "`a_new_reason`")]
)
def test_an_unfinished_reply_is_never_used_and_the_next_request_says_why(tmp_path, model, stop_reason, cause):
    claude = model(turn(edit(0.5), submit(), stop_reason=stop_reason), idea(0.8))
    job = Job(tmp_path, max_variants=1).search(llm=claude.access)
    assert "0.8" in job.outcome.choices[0].patch.diff
    assert (cause in failures(job)[0], cause in claude.told(1)[0]["text"]) == (True, True)


def test_a_tool_call_that_is_no_json_fails_its_turn(tmp_path, model):
    events = turn(submit(hypothesis="long " * 100)).events
    del events[-4]
    job = Job(tmp_path, max_variants=1).search(llm=model(Stream(events), idea(0.8)).access)
    assert (failures(job), job.offered) == (["The input of a tool call is no JSON object."], ["v1"])


@pytest.mark.parametrize(
    "cut",
    [
        Stream(UNFINISHED),
        Stream(UNFINISHED, broken=True),
        Stream([*UNFINISHED, error_event("Overloaded", "overloaded_error")]),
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
        ([turn(edit(), stop_reason="refusal")], "declined to answer"),
        ([turn(edit(), stop_reason="model_context_window_exceeded")], "context window"),
        ([Error(401, "sk-a-users-key is not a key")], "\\[key\\] is not a key"),
        ([Error(529, "Overloaded", AT_ONCE)] * 3 * (len(client.PAUSE_SECONDS) + 1), "Overloaded"),
        ([Stream([])] * 4, "4 calls in a row failed"),
        ([turn(call("shell"))] * MOST_TURNS, "as long as one may be"),
    ],
)
def test_when_the_model_is_of_no_use_the_job_keeps_what_it_has(tmp_path, model, answers, cause):
    claude = model(*answers, idea(0.5))
    job = Job(tmp_path).search({"forward": 0.9}, llm=claude.access)
    assert (job.offered, len(claude.calls)) == (["v1"], len(answers))
    assert cause in job.outcome.message.partition("was asked no more")[2].partition("\n")[0]


@pytest.mark.parametrize("status", [429, 502, 529])
def test_an_overload_that_outlasts_the_sdks_retries_is_waited_out_for_free(tmp_path, model, pauses, status):
    job = Job(tmp_path, max_variants=1).search(llm=model(*[Error(status, "Busy", AT_ONCE)] * 7, idea(0.8)).access)
    assert (job.offered, failures(job), pauses) == (["v1"], [], [5, 15])
    assert job.search_record.llm_use.tokens_spent == 1000


def test_an_overload_that_comes_as_the_first_event_is_waited_out_for_free_too(tmp_path, model, pauses):
    busy = Stream([error_event("Overloaded", "overloaded_error")])
    job = Job(tmp_path, max_variants=1).search(llm=model(*[busy] * 5, idea(0.8)).access)
    assert (job.offered, len(pauses), job.search_record.llm_use.tokens_spent) == (["v1"], 5, 1000)


def test_a_limit_that_waiting_cannot_lift_is_not_waited_for(tmp_path, model, pauses):
    claude = model(Error(429, "The month's limit is spent", {"x-should-retry": "false"}), idea(0.8))
    assert (Job(tmp_path).search(llm=claude.access).offered, len(claude.calls), pauses) == ([], 1, [])


@pytest.mark.parametrize(("kind", "waited"), [("overloaded_error", [30]), ("api_error", [])])
def test_an_overload_in_the_middle_of_a_reply_is_followed_by_a_pause(tmp_path, model, pauses, kind, waited):
    claude = model(Stream([*UNFINISHED, error_event("No room", kind)]), idea(0.8))
    assert (Job(tmp_path).search(llm=claude.access).offered, pauses) == (["v1"], waited)


@pytest.mark.parametrize("workspace_id", [None, "wrkspc_01"])
def test_a_call_names_the_workspace_if_there_is_one(tmp_path, model, workspace_id):
    claude = model()
    Job(tmp_path).search(llm=LlmAccess(Allowance(), claude.access.base_url, "a-key", workspace_id))
    assert [call.headers.get("anthropic-workspace-id") for call in claude.calls] == [workspace_id]


def test_no_call_could_pass_the_budget_and_a_draft_that_was_right_is_not_lost(tmp_path, model):
    drafts = edit(0.8), call("verify", version="d1"), edit(0.5)
    costly = turn(*drafts, input_tokens=20_000, output_tokens=30_000)
    claude = model(costly, turn(submit("d2")), token_budget=130_000, tokens_spent=40_000)
    job = Job(tmp_path).search(llm=claude.access)
    assert ("0.8" in job.outcome.choices[0].patch.diff, len(claude.calls)) == (True, 1)
    assert "spent 90,000 of its 130,000 tokens" in job.outcome.message
    assert "which the budget doesn't cover" in job.outcome.message


def tried(share, draft):
    return edit(share), call("verify", version=draft), call("time", version=draft)


@pytest.mark.parametrize(
    "turns",
    [
        [turn(*tried(0.5, "d1"), *tried(0.9, "d2")), Error(401, "No")],
        [turn(*tried(0.5, "d1")), turn(text="It is right and faster. I'll submit it now.")],
        [turn(*tried(0.5, "d1")), idea(0.999, "d2"), idea(0.998, "d3"), idea(0.9, "d4")],
        [idea(0.999), turn(edit(0.998), submit("d2"), edit(0.5), submit("d3"))],
    ],
)
def test_however_the_conversation_ends_the_best_draft_is_judged(tmp_path, model, turns):
    assert "0.5" in Job(tmp_path).search(llm=model(*turns).access).outcome.choices[0].patch.diff


def test_two_small_gains_end_the_conversation(tmp_path, model):
    claude = model(idea(0.999), idea(0.998, "d2"), idea(0.5, "d3"))
    assert (Job(tmp_path).search(llm=claude.access).search_record.stop, len(claude.calls)) == (Stop.SMALL_GAINS, 2)


@pytest.mark.parametrize("first", [{"answers": [Error(401, "No")]}, {"answers": [], "token_budget": 70_000}])
def test_a_conversation_goes_on_once_what_ended_it_is_gone(tmp_path, model, first):
    stopped = model(turn(edit(), input_tokens=20_000), *first["answers"], token_budget=first.get("token_budget", 10**6))
    assert Job(tmp_path).search(llm=stopped.access).offered == []
    assert Job(tmp_path).search(llm=(claude := model(turn(submit()))).access).offered == ["v1"]
    assert "That is draft `d1`" in claude.results(0)[0]


def test_a_reply_that_ctrl_c_cuts_off_is_paid_for(tmp_path, model, monkeypatch):
    def interrupt(self):
        raise KeyboardInterrupt

    claude = model(idea(0.8), idea(0.8))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(client.Stream, "outcome", interrupt)
        Job(tmp_path).search(llm=claude.access)
    use = Job(tmp_path, max_variants=1).search(llm=claude.access).search_record.llm_use
    assert (len(use.calls), use.tokens_spent) == (2, 800 + LONGEST_REPLY_TOKENS + 1000)


def test_the_model_is_told_as_its_turns_run_out(tmp_path, model):
    claude = model(*[turn(call("shell"), input_tokens=30_000)] * 9, token_budget=200_000)
    Job(tmp_path).search(llm=claude.access)
    left = [int(claude.results(number)[-1].split()[-4]) for number in range(1, len(claude.calls))]
    assert left[-1] == 1 < left[0] <= len(left)


def test_with_no_key_the_report_says_so_and_no_budget_is_kept_back(tmp_path, said):
    job = Job(tmp_path, max_variants=2).search({"forward": 0.9}, {"forward": 0.8})
    assert job.offered == ["v2", "v1"]
    said(job.outcome.message)


def test_a_job_can_ask_for_the_model_alone(tmp_path, model):
    job = Job(tmp_path, only="claude").search({"forward": 0.5}, llm=model(idea(0.8)).access)
    assert [each.proposer for each in job.search_record.variants] == ["Claude"]
    with pytest.raises(Refusal, match="there is no Anthropic key"):
        Job(tmp_path / "other", only="claude").search()


def test_a_runner_without_isolation_never_asks_the_model(tmp_path, model):
    claude, lab = model(idea(0.8)), MadeUpLab()
    lab.runs_untrusted_code = False
    message = Job(tmp_path, lab).search({"forward": 0.9}, llm=claude.access).outcome.message
    assert (claude.calls, "took no part: this runner can't isolate" in message) == ([], True)


def test_a_resumed_search_sends_its_open_question_again_although_its_timings_differ(tmp_path, model):
    whole, resumed = model(), model()
    Job(tmp_path / "whole").search({"forward": 0.9}, llm=whole.access)
    with pytest.raises(Stopped):
        Job(tmp_path).search({"forward": 0.9}, llm=resumed.access, observer=StopsAt("Asking the model"))
    Job(tmp_path, MadeUpLab(share_of_limit=0.3)).search({"forward": 0.9}, llm=resumed.access)
    assert resumed.calls[0].body == whole.calls[0].body


@pytest.mark.parametrize("step", ["Running the model's tool: time", "Judging v1", "Sweeping v1"])
def test_a_resumed_search_pays_for_no_reply_twice_and_repeats_no_answered_call(tmp_path, model, step):
    claude = model(turn(edit(), call("verify", version="d1"), call("time", version="d1"), submit()))
    with pytest.raises(Stopped):
        Job(tmp_path).search(llm=claude.access, observer=StopsAt(step))
    job = Job(tmp_path, lab := MadeUpLab()).search(llm=claude.access)
    assert (job.offered, len(claude.calls), job.search_record.llm_use.tokens_spent) == (["v1"], 2, 2000)
    assert [each.split()[0] for each in claude.results(1)] == ["That", "Right,", "By", "##"]
    # By its sweep, v1 had been verified.
    assert sum(isinstance(each, Verify) and bool(each.places) for each in lab.asked) == (step != "Sweeping v1")


def test_the_model_hears_that_one_pass_of_its_draft_won_and_it_stays_the_models_code(tmp_path, model):
    lopsided = two_passes({"forward": 0.2}, {"backward": 1.2})
    claude = model(turn(edit(find=two_passes({}, {}), replace=lopsided), submit()))
    job = Job(tmp_path, WithTwoPasses(), max_variants=2).search(llm=claude.access)
    assert "## v2, from the search: the forward part of v1" in (told := claude.results(1)[1])
    assert "The version to beat is `v2`. You may submit 1 more draft." in told
    assert (job.offered, job.search_record.variants[1].written_by_model) == (["v2"], True)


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


@pytest.mark.parametrize("asked_for", ["d1", "d2"])
def test_a_review_may_ask_for_an_earlier_draft_or_only_for_other_words(tmp_path, model, asked_for):
    (job := Job(tmp_path).search(llm=model(idea(0.6), idea(0.5, "d2")).access)).finalize()
    job.request = job.request.model_copy(update={"revisions": [Revision(by="a-maintainer", text="Simpler.")]})
    claude = model(turn(submit(asked_for, hypothesis="Corrected.")))
    (pull,) = job.search(llm=claude.access).finalize().pull_requests
    assert "your first will be `d3`" in claude.told(0)[1]["text"] and "unchanged" not in job.outcome.message
    assert "which nothing has checked: Corrected." in pull.body
    assert pull.patch == job.search_record.drafts[asked_for].patch
