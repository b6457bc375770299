"""Finds the commands in a comment. It does no I/O."""

import difflib
import re
import shlex
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import pairwise, zip_longest
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token

from liger_perf_bot.inbox.mail import without_history, without_quoted_history
from liger_perf_bot.messages import command_errors
from liger_perf_workflows.options.model_requests import ModelRequest
from liger_perf_workflows.options.parsing import parse_request
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import Request
from liger_perf_workflows.revision import LONGEST_REVISION
from liger_perf_workflows.workflow import Catalog

PREFIX = "/liger-perf"
MOST_COMMANDS = 5
LONGEST_COMMAND = 1000
LONGEST_COMMENT = 65_536


_COMMAND = re.compile(rf"{PREFIX}[:,]?(\s|$)", re.IGNORECASE)
_WITH_TEXT = re.compile(rf"{PREFIX}[:,]? (?:please,? )?(revise|reject)(?:[.,:!]+ ?| |$)(.*)", re.IGNORECASE)
_IN_MARKUP = re.compile(rf"([`*_\"']{{1,3}}) ?{PREFIX}( .*)?\1\.?", re.IGNORECASE)
# A slip leaves one half of the name whole.
_NAME = re.compile(r"(?:^|[/@!\\]) ?liger|liger\W?per|(?<=\w)[-_]?perf\b", re.IGNORECASE | re.MULTILINE)
_SHA_OPTION = re.compile(r"(?<!\S)(?:(?:--)?sha ?[=:] ?|--sha )(\S*)", re.IGNORECASE)
_HTML_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)
# Each hides its text or shows it as code, up to its end or the block's.
_NOT_SAID = re.compile(
    r"<!--.*?(?:-->|\Z)|<(pre|code|script|style|textarea)\b.*?(?:</\1>|\Z)|(```|~~~).*?(?:\2|\Z)",
    re.DOTALL | re.IGNORECASE,
)
_OPTION = re.compile(r"--[a-z]|[\w-]+=[^\s=]", re.IGNORECASE)
# What phones and word processors make of quotation marks and hyphens, and what pasting brings along unseen.
_AS_TYPED = {
    **dict.fromkeys(map(ord, "\u201c\u201d\u201e\u00ab\u00bb"), '"'),
    **dict.fromkeys(map(ord, "\u2018\u2019"), "'"),
    **dict.fromkeys(map(ord, "\u2010\u2011\u2212"), "-"),
    **dict.fromkeys(map(ord, "\u200b\u200c\u200d\u200e\u200f\u2060\ufeff\u00ad"), None),
}
_PLEASE = re.compile(r",? please\b[,.!]*(?= |$)", re.IGNORECASE)
_PLEASE_FIRST = re.compile(rf"^please,? (?={PREFIX})", re.IGNORECASE)
_PIECE, _NARROWEST_MAIL = 64, 70
_LONG_DASH = re.compile("(?<= )[\u2013\u2014](?=\\w)")
# Only the blocks matter, and reading inline markup is the slow part.
_MARKDOWN = MarkdownIt("commonmark").disable("inline")


class Verb(StrEnum):
    APPROVE = "approve"
    REJECT = "reject"
    REVISE = "revise"
    CANCEL = "cancel"
    RETRY = "retry"
    STATUS = "status"
    HELP = "help"
    ACCEPT = "accept"
    # Its jobs belong to the schedules, and not to the thread that asks.
    CHECK = "check"


@dataclass(frozen=True)
class Start:
    workflow: str
    request: Request
    # The pull request's head that its author has in mind.
    sha: str | None = None

    def as_json(self) -> dict[str, object]:
        return {"verb": self.workflow, **self.request.as_json(), **({"sha": self.sha} if self.sha else {})}


@dataclass(frozen=True)
class Steer:
    verb: Verb
    variant: str | None = None
    # What `revise` asks for, or the reason for `reject`.
    text: str = ""

    def as_json(self) -> dict[str, object]:
        text = {"text": self.text} if self.text else {}
        return {"verb": self.verb.value, "kernel": None, "variant": self.variant, **text}


@dataclass(frozen=True)
class Parsed:
    commands: list[Start | Steer] = field(default_factory=list)
    # Plain text.
    problems: list[str] = field(default_factory=list)


def is_addressed(body: str) -> bool:
    """Quick, and true of every comment in which `parse_comment` finds a command or a near miss."""
    return bool(_NAME.search(_as_typed(body[:LONGEST_COMMENT])))


def parse_comment(body: str, workflows: Catalog, defaults: Mapping[str, str] | None = None) -> Parsed:
    if len(body) > LONGEST_COMMENT:
        return Parsed(problems=[command_errors.comment_too_long(LONGEST_COMMENT)])
    parsed, verbs, body = Parsed(), [*workflows, *Verb], without_history(body)
    tokens = _MARKDOWN.parse(body) if is_addressed(body) else []
    lines = list(_own_lines(tokens))
    meant = [each for each in lines if _COMMAND.match(each.text) or _hint(each.text, verbs, alone=len(lines) == 1)]
    if len(meant) > MOST_COMMANDS:
        return Parsed(problems=[command_errors.too_many_commands(MOST_COMMANDS)])
    for line, below, block, number in meant:
        try:
            if said := _WITH_TEXT.match(line):
                end = next((each.number for each in meant if each.number > number), None)
                rest = re.split(r"\r\n?|\n", body)[number + 1 : end]
                parsed.commands.append(_with_text(Verb(said[1].lower()), said[2], rest))
                continue
            if not _COMMAND.match(line):
                raise Refusal(_hint(line, verbs, alone=True))
            command = _command(line, workflows, defaults)
            if isinstance(command, Start) and _is_options(below):
                raise Refusal(command_errors.options_below(below))
            if _is_wrapped(line, below, workflows):
                raise Refusal(command_errors.wrapped(below))
            parsed.commands.append(_with_block(command, block) if isinstance(command, Start) else command)
        except Refusal as problem:
            parsed.problems.append(str(problem))
    if _has_swallowed_command(body, tokens):
        parsed.problems.append(command_errors.no_blank_line())
    return parsed


def _as_typed(text: str) -> str:
    # In pieces, since it sorts each run of combining marks in quadratic time.
    pieces = (text[start : start + _PIECE] for start in range(0, len(text), _PIECE))
    return "".join(unicodedata.normalize("NFKC", each) for each in pieces).translate(_AS_TYPED)


def _without_html_comments(text: str) -> str:
    # Past the last `-->`, each `<!--` would make the search read to the end.
    closed, end, rest = text.rpartition("-->")
    return _HTML_COMMENT.sub("", closed + end) + rest


class _Line(NamedTuple):
    text: str
    below: str
    # The fenced block that follows its paragraph.
    block: str | None
    # From 0, in the comment.
    number: int


def _with_text(verb: Verb, first: str, below: list[str]) -> Steer:
    """What a reader of the thread can't see is no part of it."""
    text = "\n".join([first, _without_html_comments("\n".join(without_quoted_history(below)))]).strip()
    if len(text) > LONGEST_REVISION:
        raise Refusal(command_errors.text_too_long(verb, LONGEST_REVISION))
    return Steer(verb, text=text)


def _with_block(command: Start, block: str | None) -> Start:
    if (wanted := command.request.wanted) is None:
        if isinstance(command.request, ModelRequest) and "model_type" in (block or ""):
            raise Refusal(command_errors.two_models(command.workflow, command.request.model))
        return command
    if block is None:
        raise Refusal(command_errors.no_block(wanted.content, wanted.language))
    return replace(command, request=command.request.with_text(block.removeprefix("\ufeff")))


def _own_lines(tokens: list[Token]) -> Iterator[_Line]:
    """The lines that the author says, and doesn't quote, list, hide or show as code."""
    for place, (opening, token) in enumerate(pairwise(tokens)):
        # A line of dashes under a command makes it a heading, which its author didn't mean.
        if token.type == "inline" and token.level == 1 and not opening.markup.startswith("#"):
            said = _without_html_comments(token.content)
            lines = [_PLEASE_FIRST.sub("", " ".join(_as_typed(line).split())) for line in said.split("\n")]
            block = next((each.content for each in tokens[place + 3 : place + 4] if each.type == "fence"), None)
            pairs = enumerate(zip_longest(lines, lines[1:], fillvalue=""), token.map[0] if token.map else 0)
            yield from (_Line(line, below, block, number) for number, (line, below) in pairs)


def _has_swallowed_command(body: str, tokens: list[Token]) -> bool:
    """Markdown makes a line part of the list item, quotation or HTML straight above it."""
    lines = re.split(r"\r\n?|\n", body)
    for token in tokens:
        if token.map and (token.type == "html_block" or (token.type == "inline" and token.level > 1)):
            said = _NOT_SAID.sub(" ", "\n".join(lines[token.map[0] : token.map[1]]))
            if any(_COMMAND.match(_as_typed(line)) for line in said.split("\n")):
                return True
    return False


def _is_options(line: str) -> bool:
    if _OPTION.match(_LONG_DASH.sub("--", f" {line}").lstrip()):
        return True
    # `Goal: a faster backward pass` is a remark, and `goal: speed` isn't.
    try:
        parse_request("kernel", _words(f"{PREFIX} {line[:LONGEST_COMMAND]}"))
    except Refusal:
        return False
    return line[:1].isalpha()


def _is_wrapped(line: str, below: str, workflows: Catalog) -> bool:
    """Whether the line below would change the command, and is there because a mail client broke the line."""
    first = below.partition(" ")[0]
    if not below or _COMMAND.match(below) or ("_" not in first and len(f"{line} {first}") < _NARROWEST_MAIL):
        return False
    try:
        return _command(f"{line} {below}", workflows, None) != _command(line, workflows, None)
    except Refusal:
        return False


def _hint(line: str, verbs: Collection[str], alone: bool) -> str | None:
    """For a line that isn't a command, but was probably meant as one."""
    if len(line) > LONGEST_COMMAND:
        return None
    if _IN_MARKUP.fullmatch(line):
        return command_errors.command_in_markup()
    # With no slash it is the terminal's command, which people also just talk about.
    if not alone and not line.startswith(("/", "@", "\\", "!")):
        return None
    spaced = re.sub(rf"(?i)^({PREFIX})(?=\w)", r"\1 ", line).split(" ")
    for length in (1, 2, 3):
        name, rest = " ".join(spaced[:length]), spaced[length:]
        if rest and rest[0].lower() in verbs:
            letters = re.sub("[^a-z]", "", name.lower().removesuffix("[bot]"))
            # A name that is much longer is another bot's, but `setup` names the App `liger-perf-OWNER`.
            is_near = len(letters) <= len("ligerperf") + 1 and difflib.get_close_matches(
                letters, ["ligerperf"], cutoff=0.8
            )
            if is_near or (length == 1 and name.lower().startswith("@liger-perf-")):
                return command_errors.near_miss(" ".join(line.split(" ")[:length]), " ".join(rest))
    return None


def _command(line: str, workflows: Catalog, defaults: Mapping[str, str] | None) -> Start | Steer:
    if len(line) > LONGEST_COMMAND:
        raise Refusal(command_errors.command_too_long(LONGEST_COMMAND))
    line = _PLEASE.sub("", _LONG_DASH.sub("--", line))
    verb, *rest = _words(line) or [Verb.HELP.value]
    verb = verb.lower().rstrip(".,!?:").removeprefix("--")
    if verb in list(Verb):
        return _steer(Verb(verb), rest)
    if verb not in workflows:
        raise Refusal(command_errors.unknown_verb(verb, [*workflows, *Verb]))
    return Start(verb, workflows[verb].parse(_words(_SHA_OPTION.sub("", line))[1:], defaults or {}), _sha(line))


def _words(line: str) -> list[str]:
    # An apostrophe opens no quotation, so it passes the shell's rules as a curly one.
    apostrophe = r"(?<=\w)'(?=\w)" if re.search(r"(?<!\w)'", line) else "'"
    try:
        return [word.replace("\u2019", "'") for word in shlex.split(re.sub(apostrophe, "\u2019", line))[1:]]
    except ValueError:
        raise Refusal(command_errors.open_quote()) from None


def _sha(line: str) -> str | None:
    named: set[str] = {word.lower().strip("`\"'.,") for word in _SHA_OPTION.findall(line)}
    if len(named) > 1 or not all(re.fullmatch("[0-9a-f]{7,40}", word) for word in named):
        raise Refusal(command_errors.not_one_sha())
    return named.pop() if named else None


def _steer(verb: Verb, words: list[str]) -> Steer:
    if not words:
        return Steer(verb)
    variant = " ".join(words).lower().rstrip(".,!").strip("`")
    if verb is Verb.APPROVE and re.fullmatch(r"v[0-9]{1,4}", variant):
        return Steer(verb, variant)
    raise Refusal(command_errors.not_a_variant(variant) if verb is Verb.APPROVE else command_errors.takes_nothing(verb))
