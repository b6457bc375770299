import pytest

from liger_perf_bot.inbox.commands import parse_comment
from liger_perf_workflows.catalog import WORKFLOWS

HISTORIES = [
    "________________________________\r\nFrom: Someone\r\nSent: Monday\r\nTo: o/r",
    "-----Original Message-----\nFrom: Someone\nSent: Monday",
    "Von: Jemand\nGesendet: Montag\nAn: o/r",
    "On Mon, 4 Jan 2027 at 10:00, Someone wrote:",
]


def verbs(body):
    parsed = parse_comment(body, WORKFLOWS)
    return [each.as_json()["verb"] for each in parsed.commands], bool(parsed.problems)


@pytest.mark.parametrize("history", HISTORIES)
def test_history_is_never_obeyed(history):
    assert verbs(f"/liger-perf status\n\n{history}\n\n/liger-perf approve") == (["status"], False)


def test_a_command_under_a_quotation_counts():
    assert verbs(f"{HISTORIES[-1]}\n> A table\n\n/liger-perf approve") == (["approve"], False)


@pytest.mark.parametrize(
    ("body", "is_wrapped"),
    [
        ("bench fused_linear_cross_entropy fused_add_rms_norm rms_norm\r\nlayer_norm", True),
        ("bench fused_linear_cross_entropy fused_add_rms_norm rms_norm\ngeglu", True),
        ("bench geglu\nlayer_norm", True),
        ("bench geglu\nthanks", False),
        ("optimize geglu\nlayer_norm is next", False),
    ],
)
def test_a_wrapped_list_loses_nothing_in_silence(body, is_wrapped):
    assert verbs(f"/liger-perf {body}")[1] == is_wrapped


@pytest.mark.parametrize(
    ("words", "kernel"),
    [
        ("optimize geglu please", "geglu"),
        ("please optimize geglu, please!", "geglu"),
        ("optimize LigerRMSNorm", "rms_norm"),
        ("optimize `LigerRMSNormForGemma2`", "rms_norm"),
        ("optimize LigerFusedLinearCrossEntropyLoss", "fused_linear_cross_entropy"),
        ("optimize LigerKLDivLossFunction", "kl_div"),
        ("optimize LigerPhi3SwiGLUMLP", "swiglu"),
    ],
)
def test_a_kernel_is_read_as_people_name_it(words, kernel):
    (command,) = parse_comment(f"/liger-perf {words}", WORKFLOWS).commands
    assert command.request.kernel == kernel
