"""Finds the commands in a comment. It does no I/O."""

import re
import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import pairwise

from markdown_it import MarkdownIt

from liger_perf_bot import messages
from liger_perf_workflows.options import parse_request
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import Request

PREFIX = "/liger-perf"
MOST_COMMANDS = 5
LONGEST_COMMAND = 1000

_PLANNED_VERBS = ("bench", "compare", "bisect")
_COMMAND = re.compile(rf"{PREFIX}(\s|$)", re.IGNORECASE)
_BACKTICKED = re.compile(rf"`+\s*({PREFIX}(\s[^`]*)?)`+", re.IGNORECASE)
_HTML_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)
_STRAIGHT_QUOTES = str.maketrans("\u201c\u201d\u201e\u2018\u2019", '"""\'\'')
# Only the blocks matter, and reading inline markup is the slow part.
_MARKDOWN = MarkdownIt("commonmark").disable("inline")


class Verb(StrEnum):
    APPROVE = "approve"
    REJECT = "reject"
    CANCEL = "cancel"
    RETRY = "retry"
    STATUS = "status"
    HELP = "help"


@dataclass(frozen=True)
class Start:
    workflow: str
    request: Request

    def as_json(self) -> dict[str, object]:
        return {"verb": self.workflow, **self.request.model_dump(mode="json")}


@dataclass(frozen=True)
class Steer:
    verb: Verb
    variant: str | None = None

    def as_json(self) -> dict[str, object]:
        return {"verb": self.verb.value, "kernel": None, "variant": self.variant}


@dataclass(frozen=True)
class Parsed:
    commands: list[Start | Steer] = field(default_factory=list)
    # Plain text.
    problems: list[str] = field(default_factory=list)


def parse_comment(body: str, workflows: Collection[str]) -> Parsed:
    parsed = Parsed()
    lines = [line for line in _own_lines(body) if _COMMAND.match(line) or _BACKTICKED.fullmatch(line)]
    if len(lines) > MOST_COMMANDS:
        return Parsed(problems=[messages.too_many_commands(MOST_COMMANDS)])
    for line in lines:
        try:
            parsed.commands.append(_command(line, workflows))
        except Refusal as problem:
            parsed.problems.append(str(problem))
    return parsed


def _own_lines(body: str) -> Iterator[str]:
    """The lines that the author says, and doesn't quote, list, hide or show as code."""
    tokens = _MARKDOWN.parse(body)
    for opening, token in pairwise(tokens):
        # A line of dashes under a command makes it a heading, which its author didn't mean.
        if token.type == "inline" and token.level == 1 and not opening.markup.startswith("#"):
            yield from (line.strip() for line in _HTML_COMMENT.sub("", token.content).split("\n"))


def _command(line: str, workflows: Collection[str]) -> Start | Steer:
    if len(line) > LONGEST_COMMAND:
        raise Refusal(messages.command_too_long(LONGEST_COMMAND))
    if _BACKTICKED.fullmatch(line):
        raise Refusal(messages.command_in_backticks())
    try:
        _, *words = shlex.split(" ".join(line.translate(_STRAIGHT_QUOTES).split()))
    except ValueError:
        raise Refusal(messages.open_quote()) from None
    verb, *rest = words or [Verb.HELP.value]
    verb = verb.lower().rstrip(".,!")
    if verb in workflows:
        if not rest or rest[0].startswith("--") or "=" in rest[0]:
            raise Refusal(messages.no_kernel(verb))
        return Start(verb, parse_request(rest[0], rest[1:]))
    if verb in _PLANNED_VERBS:
        raise Refusal(messages.not_available_yet(verb))
    if verb not in list(Verb):
        raise Refusal(messages.unknown_verb(verb, [*workflows, *Verb]))
    return _steer(Verb(verb), rest)


def _steer(verb: Verb, words: list[str]) -> Steer:
    if not words:
        return Steer(verb)
    variant = " ".join(words).lower().rstrip(".,!").strip("`")
    if verb is Verb.APPROVE and re.fullmatch(r"v[0-9]{1,4}", variant):
        return Steer(verb, variant)
    raise Refusal(messages.not_a_variant(variant) if verb is Verb.APPROVE else messages.takes_nothing(verb))
