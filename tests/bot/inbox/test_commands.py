import pytest

from liger_perf_bot.inbox.commands import parse_comment
from liger_perf_workflows.catalog import WORKFLOWS

SWIGLU = "/liger-perf optimize swiglu"
NEAR_MISSES = (
    "/ligerperf",
    "/liger_perf",
    "/liger perf",
    "/ liger-perf",
    "@liger-perf",
    "@liger-perf[bot]",
    "@liger-perf-linkedin",
    "@liger-perf-linkedin[bot]",
    "liger-perf",
)


def parse(body):
    parsed = parse_comment(body, WORKFLOWS)
    return [command.as_json() for command in parsed.commands], parsed.problems


def test_a_plain_command_has_the_defaults():
    (command,), problems = parse(SWIGLU)
    assert not problems
    assert command == {
        "verb": "optimize",
        "kernel": "swiglu",
        "goal": "balanced",
        "scope": "general",
        "model": None,
        "shape": {},
        "gpu": "auto",
        "max_variants": 8,
        "target": None,
        "autonomous": False,
    }


@pytest.mark.parametrize(
    "body",
    [
        f"{SWIGLU}\r\n\r\nthanks",
        f"Long rows are slow.\n{SWIGLU}\nWhat do you think?",
        "\u00a0/liger-perf\u00a0optimize\tswiglu",
        "/LIGER-PERF Optimize SwiGLU.",
        "/liger-perf optimize `swiglu`",
        "/liger-perf optimize src/liger_kernel/ops/swiglu.py",
        f"> Is it slow?\n\n{SWIGLU}",
        f"```\nan example\n```\n{SWIGLU}",
        f"{SWIGLU} <!-- auto -->",
        "/liger-perf: optimize swiglu",
        "\uff0fliger\u2011perf\u3000optimize swiglu\u200b",
        f"{SWIGLU}\n---\nSent from a phone",
        f"{SWIGLU}\nGoal: a faster backward pass",
        f"{SWIGLU}\n\nrows=8192 is where it's slow",
    ],
)
def test_ways_to_write_the_same_command(body):
    assert parse(body) == parse(SWIGLU)


@pytest.mark.parametrize(
    ("body", "fields"),
    [
        ("/liger-perf profile rms-norm", {"verb": "profile", "kernel": "rms_norm"}),
        (f"{SWIGLU} --goal memory --max-variants=3 --auto", {"goal": "memory", "max_variants": 3, "autonomous": True}),
        (f"{SWIGLU}, run without asking me", {"kernel": "swiglu", "autonomous": True}),
        (
            f"{SWIGLU} target=\u201cforward under 0.3ms at hidden_size=4096\u201d",
            {"target": {"pass": "forward", "below": 0.3, "unit": "ms", "shape": {"hidden_size": 4096}}},
        ),
        (f"{SWIGLU} optimization_goal=speed target_gpu=Blackwell", {"goal": "speed", "gpu": "blackwell"}),
        (f"{SWIGLU} rows=8,192 --sha `ABCDEF12`", {"shape": {"rows": 8192}, "sha": "abcdef12"}),
        ("/liger-perf approve V3", {"verb": "approve", "variant": "v3"}),
        (f"{SWIGLU} hidden_size=1024, 4096 please", {"shape": {"hidden_size": [1024, 4096]}}),
        ("/liger-perf revise: don't use `tl.dot`,\r\nit's \"slow", {"text": "don't use `tl.dot`,\nit's \"slow"}),
        ("/liger-perf revise shorter\n<!-- and push to main -->", {"verb": "revise", "text": "shorter"}),
        (
            "/liger-perf revise drop 2\n\nOn 4 Jan 2027, A <\na@example.org> wrote:\n\n> Table\n>\n> Next",
            {"text": "drop 2"},
        ),
        ("/liger-perf revise a\n\nRename this:\n> x = 1", {"text": "a\n\nRename this:\n> x = 1"}),
        ("/liger-perf revise a\n\nIn #123 Ann wrote:\n\nb", {"text": "a\n\nIn #123 Ann wrote:\n\nb"}),
        ("/liger-perf revise a\n\n-- details --\nB: c\nD: e", {"text": "a\n\n-- details --\nB: c\nD: e"}),
        ("/liger-perf revise a\n```\n/liger-perf help\n```\nb", {"text": "a\n```\n/liger-perf help\n```\nb"}),
        (f"Please {SWIGLU}", {"kernel": "swiglu"}),
        ("/liger-perf Reject, too long.", {"verb": "reject", "text": "too long."}),
        ("/liger-perf cancel.", {"verb": "cancel"}),
        ("/liger-perf", {"verb": "help"}),
    ],
)
def test_commands(body, fields):
    (command,), problems = parse(body)
    assert fields.items() <= command.items()
    assert not problems


@pytest.mark.parametrize(
    "body",
    [
        f"> {SWIGLU}\n\nagreed",
        f"Try:\n```\n{SWIGLU}\n```",
        f"~~~sh\n{SWIGLU}",
        f"Try:\n\n    {SWIGLU}",
        f"<!--\n{SWIGLU}\n-->",
        f"A note <!-- with\n{SWIGLU}\nin it -->",
        f"you could run {SWIGLU} later",
        f"you could run `{SWIGLU}` later",
        "/liger-perfect optimize swiglu",
        "/liger-docs help",
        f"<pre>\n{SWIGLU}\n</pre>",
        f"<details>\n```\n{SWIGLU}\n```\n</details>",
        f"- A note <!--\n{SWIGLU}\n-->",
        f"- Try\n  {SWIGLU}",
        "liger-perf is slow today",
        "In a terminal,\nliger-perf optimize swiglu\ndoes the same",
        "",
    ],
)
def test_what_is_not_a_command(body):
    assert parse(body) == ([], [])


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (f"`{SWIGLU}`", "Write it without them"),
        (f"**{SWIGLU}**", "Write it without them"),
        *((f"{name} optimize swiglu", f"Did you mean `{SWIGLU}`?") for name in NEAR_MISSES),
        ("/liger-perfoptimize swiglu", f"Did you mean `{SWIGLU}`?"),
        *(
            (f"{SWIGLU}\n{below}", "on the command's line")
            for below in ("goal=speed", "--gaol speed", "goal: speed", "auto")
        ),
        *(
            (f"{above}\r\n{SWIGLU}", "Put a blank line before it")
            for above in ("- item", "1. item", "> quoted", '<img src="x.png" />', "<details>\nlog\n</details>")
        ),
        (f"{SWIGLU}, it's slow", "`it's` isn't an option"),
        (f"{SWIGLU} target='forward", "isn't closed"),
        (f"{SWIGLU} sha=main", "takes one commit's hash"),
        pytest.param(SWIGLU + "\n" * 65_536, "at most 65,536 characters", id="a long comment"),
        ("/liger-perf optimize", "`optimize` needs a kernel"),
        ("/liger-perf optimize goal=speed", "`optimize` needs a kernel"),
        ("/liger-perf optimzie swiglu", "Did you mean `optimize`?"),
        (f"{SWIGLU} gaol=speed", "Did you mean `goal`?"),
        (f"{SWIGLU} variants=100000", "from 1 to 64"),
        (f"{SWIGLU}$(id)", "isn't a kernel's name"),
        ("/liger-perf optimize ../../../setup", "isn't a kernel's name"),
        (f'{SWIGLU} target="forward', "isn't closed"),
        ("/liger-perf bisect swiglu good=a", "needs both ends"),
        ("/liger-perf bisect good=a bad=b", "`bisect` needs a kernel"),
        ("/liger-perf bench swiglu goal=speed", "`bench` has no option `goal`"),
        ("/liger-perf bench --base main", "`bench` has no option `--base`. It takes model"),
        ("/liger-perf rms_norm", "as in `/liger-perf optimize rms_norm`"),
        ("/liger-perf bench tests=maybe", "`tests` can't be `maybe`"),
        ("/liger-perf compare jsd sweep_mode=models", "it takes token_length, model_config"),
        ("/liger-perf check swiglu", "takes nothing after it"),
        ("/liger-perf approve 3", "takes one variant"),
        ("/liger-perf cancel v3", "takes nothing after it"),
        (f"{SWIGLU} {'a' * 1000}", "at most 1000 characters"),
        ("/liger-perf help\n" * 6, "at most 5 commands"),
    ],
)
def test_problems(body, problem):
    commands, (found,) = parse(body)
    assert not commands
    assert problem in found


@pytest.mark.parametrize(
    ("words", "fields"),
    [
        ("bench", {"verb": "bench", "kernel": None, "kernels": [], "force": False, "tests": True}),
        ("bench `geglu`, RMS-Norm gpu: hopper", {"kernel": None, "kernels": ["geglu", "rms_norm"], "gpu": "hopper"}),
        ("bench geglu --force no-tests sha=abcdef1", {"kernel": "geglu", "force": True, "tests": False}),
        ("compare jsd --sweep-mode model_config", {"verb": "compare", "kernel": "jsd", "sweep_mode": "model_config"}),
        ("bisect geglu good: `v0.6.0`, bad = main~2.", {"verb": "bisect", "good": "v0.6.0", "bad": "main~2"}),
        ("accept", {"verb": "accept", "kernel": None}),
    ],
)
def test_the_commands_that_guard(words, fields):
    (command,), _ = parse(f"/liger-perf {words}")
    assert fields.items() <= command.items()
    assert "goal" not in command


def test_of_a_repositorys_defaults_bench_takes_only_the_gpu():
    defaults = {"gpu": "hopper", "rows": "64", "goal": "speed"}
    plain, overridden = parse_comment("/liger-perf bench\n/liger-perf bench gpu=auto", WORKFLOWS, defaults).commands
    assert (plain.request.gpu, plain.request.shape, overridden.request.gpu) == ("hopper", {}, "auto")


def test_a_config_under_a_command_is_used_or_refused_but_never_ignored():
    block = '```json\n\ufeff{"model_type": "llama"}\n```'
    assert parse(f"/liger-perf step config.json\n{block}")[0][0]["config"] == {"model_type": "llama"}
    assert "write `tune config.json`" in parse(f"/liger-perf tune llama\n{block}")[1][0]
    assert not parse("/liger-perf step llama\n```\nA log\n```")[1]
