"""From the bot's pull request to its next commit, with the real runner."""

from fixtures import few_cases
from fixtures.messages_server import serving
from fixtures.model_turns import call, submit, turn
from liger_perf_bot.stand_in import State
from tests.runners.repositories import GAIN


def approve_all(thread):
    while checkpoint := thread.wait_for_checkpoint_or_end():
        checkpoint.react("+1")
    assert thread.job.state is State.DONE, thread.transcript()
    return thread


def test_a_change_is_left_out_with_no_model_and_then_the_model_makes_one(start, toy_with_models):
    comment = [{"path": GAIN, "find": "        y = torch", "replace": "        # The result.\n        y = torch"}]
    asked = []

    def model(request):
        asked.append(str(request.request["messages"]))
        leader = asked[0].partition("is about `")[2].partition("`")[0]
        edit = call("edit", base=leader, technique="a comment", replacements=comment)
        return turn(edit, submit(technique="fewer chunks, explained")) if len(asked) == 1 else turn(text="Done.")

    with serving(model) as url:
        stand_in = start(
            toy_with_models, runner_command=few_cases.RUNNER, anthropic_api_key="key", anthropic_base_url=url
        )
        (pull,) = approve_all(stand_in.thread().comment("/liger-perf optimize gain only=sweeps")).pull_requests
        thread = stand_in.thread(pull.number)
        assert "+        if infer_device_arch" in pull.diff and "warps in backward" in pull.body, pull.body

        approve_all(thread.comment("/liger-perf revise drop the warps"))
        assert "num_warps = " not in pull.diff.replace("num_warps = 4", "") and "chunk_size" in pull.diff
        assert ("warps in backward" in pull.body, asked) == (False, [])

        thread.review("Say what `y` is.", "changes_requested")
        approve_all(thread)
    assert "Say what `y` is." in asked[0] and "+        # The result." in pull.diff and "chunk_size" in pull.diff
    assert "Fewer chunks, explained" in pull.body and "A language model wrote" in pull.body
