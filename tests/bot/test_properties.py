"""Seeded property tests of what reads and repeats outside text."""

import re

from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from liger_perf_bot.config.repository import parse_policy
from liger_perf_bot.inbox.commands import Start, is_addressed, parse_comment
from liger_perf_bot.messages import answers
from liger_perf_workflows.optimize.workflows import OPTIMIZE
from liger_perf_workflows.options.kernel_requests import Goal, Scope, SearchRequest
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import GpuFamily
from liger_perf_workflows.text import markdown

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=12).map("".join)


MARKUP = ("@all", "#1", "fixes ", "GH-1", "<b>", "<!--", "-->", "|", "`", "```", "\\", "*", "_", "~~", "[a](b)", "![")
HOSTILE = made_of(*MARKUP, "\n", " ", "&#64;", "http://a.b", "www.a.b", "- ", "1. ", "> ", "\0", "\u202e")
NOISE = made_of(*MARKUP, "/liger-perf ", "/liger-perf optimize geglu ", "approve", "sha=", "goal", "=", "--", '"', "\n")
PROSE = st.text("abc xyz,.!?", max_size=20).map(lambda words: f"A{words}")


@st.composite
def commands(draw):
    """A request, and one of the ways to type it."""
    options = {"goal": Goal, "scope": Scope, "gpu": GpuFamily, "max_variants": range(1, 65), "rows": (1, 8192)}
    given = draw(
        st.fixed_dictionaries({}, optional={name: st.sampled_from(list(each)) for name, each in options.items()})
    )
    kernel = draw(st.sampled_from(["geglu", "rms_norm", "fused_linear_jsd"]))
    words = [
        draw(st.sampled_from([kernel, f"`{kernel}`", kernel.replace("_", "-"), f"src/liger_kernel/ops/{kernel}.py"]))
    ]
    forms = ["{}={}", "--{} {}", "--{}={}", "{}: {}", "{} = {}", "\u2014{} {}", "{}=\u201c{}\u201d", "{}={},"]
    words += [draw(st.sampled_from(forms)).format(*pair) for pair in draw(st.permutations(list(given.items())))]
    if autonomous := draw(st.booleans()):
        words.append(draw(st.sampled_from(["auto", "--auto", "run without asking me", "autonomy=autonomous"])))
    line = draw(st.sampled_from([" ", "  ", "\t", "\u00a0", " \u200b"])).join(["/liger-perf", "optimize", *words])
    shape = {"rows": given.pop("rows")} if "rows" in given else {}
    return SearchRequest(kernel=kernel, shape=shape, autonomous=autonomous, **given), draw(
        st.sampled_from([line, line.upper()])
    )


def parse(body):
    return parse_comment(body, {"optimize": OPTIMIZE})


@seeded
@given(commands(), PROSE, PROSE, st.sampled_from(["\n", "\r\n", "\n\n"]))
def test_however_it_is_typed_a_command_reads_the_same(command, before, after, line_end):
    request, line = command
    parsed = parse(line_end.join([before, line, after]))
    assert (parsed.commands, parsed.problems) == ([Start("optimize", request)], [])


@seeded
@given(
    commands(), st.sampled_from(["> {}", "```\n{}\n```", "~~~\n{}", "<!--\n{}\n-->", "A\n\n    {}", "Try {}", "- {}"])
)
def test_a_command_that_is_only_shown_does_nothing(command, frame):
    parsed = parse(frame.format(command[1]))
    assert (parsed.commands, parsed.problems) == ([], [])


@seeded
@given(commands(), st.from_regex(r"z[a-z]{1,8}(=[a-z0-9]{1,4})?", fullmatch=True))
def test_an_unknown_word_is_never_dropped(command, word):
    parsed = parse(f"{command[1]} {word}")
    assert (parsed.commands, len(parsed.problems)) == ([], 1)


@seeded
@given(st.integers(1, 9), st.sampled_from(["drop", "swap", "double", "replace"]))
def test_one_slip_in_the_name_gets_a_suggestion(at, slip):
    name = "/liger-perf"
    middle = {"drop": name[at + 1], "swap": name[at + 1] + name[at], "double": name[at] + name[at : at + 2]}
    typed = name[:at] + middle.get(slip, "x" + name[at + 1]) + name[at + 2 :]
    assert parse(f"{typed} optimize geglu").problems[0].endswith("Did you mean `/liger-perf optimize geglu`?")


def assert_stays_text(source, blocks):
    tokens = GITHUB.parse(source)
    assert [token.type for token in tokens] == [token.type for token in GITHUB.parse(blocks)]
    for child in (child for token in tokens for child in token.children or []):
        assert child.type in ("text", "code_inline")
        assert child.type != "text" or not re.search(r"@\w|#\d|\bGH-\d|://|\bwww\.|\u202e", child.content)


@seeded
@given(HOSTILE)
@example("`a`\\`b`")
def test_outside_text_stays_text_in_prose_lists_and_tables(value):
    for escaped in filter(None, (markdown.text(value), markdown.code(value))):
        for frame in ("{}", "- {}", "| a | b |\n| - | - |\n| {} | end |"):
            assert_stays_text(frame.format(escaped), frame.format("x"))
        assert GITHUB.parse(f"| a | b |\n| - | - |\n| {escaped} | end |")[-5].content == "end"
    assert [token.type for token in GITHUB.parse(markdown.block(value) + "\n\nAfter")][:2] == [
        "fence",
        "paragraph_open",
    ]


@seeded
@given(NOISE)
def test_any_comment_is_read_and_its_answer_is_no_command(body):
    parsed = parse(body)
    assert is_addressed(body) or not (parsed.commands or parsed.problems)
    answer = answers.not_understood(parsed.problems)
    assert parse(answer).commands == []
    for line in filter(None, answer.split("\n")[2:-3]):
        assert_stays_text(line, "- x")


@seeded
@given(
    made_of(
        "budgets:",
        "variants: ",
        "approvers: ",
        "defaults:",
        "runners:",
        "\n",
        "\n  ",
        "- ",
        "[",
        "]",
        "{",
        "}",
        "&a ",
        "*a",
        "? ",
        "4",
    )
)
def test_any_settings_file_is_read_or_refused_with_a_line(content):
    try:
        parse_policy(content.encode())
    except Refusal as refusal:
        assert re.match(r"`.github/liger-perf.yml`, line \d+: ", str(refusal))
