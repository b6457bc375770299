"""What a reviewer asks to have changed, and which of a variant's changes those words name."""

import re
from collections.abc import Sequence

from pydantic import Field

from liger_perf_workflows.record import Record, Refusal
from liger_perf_workflows.text import markdown

LONGEST_REVISION = 8000
HOW_TO_DROP = "To leave one out, comment `/liger-perf revise drop NUMBER`."

_LEAVING_OUT = re.compile(
    r"(?:(?:please|can you|could you|let's),? )*(?:leave out|take out|drop|remove|omit|revert|undo|without) (.+)"
)
_END_OF_SENTENCE = re.compile(r"[.!?;:](?:\s+|$)|\n")
_NUMBER_SIGN = re.compile(r"\bno\. ?(?=\d)")
_REASON = re.compile(r",? (?:because|since) |, (?=(?:it|they|that)\b)")
_COURTESY = re.compile(r"(?:(?:many )?thanks|thank you|thx|please|cheers|sent from my [\w ]{1,30})?[\W_]*")
_SECOND_THOUGHT = re.compile(r"\d|^no\b|\b(?:keep|instead|but|unless|if|actually|rather|wait|never ?mind|or)\b")
_FILLERS = {"the", "a", "to", "in", "of", "for", "change", "changes", "number", "no", "part", "pass", "please"}


class Change(Record):
    """One part of a variant, which can be left out alone."""

    # By which its proposer knows it again.
    key: str
    words: str


class Revision(Record):
    by: str
    text: str = Field(max_length=LONGEST_REVISION)
    # Where a job has several pull requests, the one that it is about.
    part: str = ""
    # With none, it is for a model to act on.
    left_out: list[Change] = []


def numbered(changes: Sequence[Change]) -> str:
    return "\n".join(f"{number}. {markdown.text(each.words)}" for number, each in enumerate(changes, 1))


def by_number(changes: Sequence[Change]) -> str:
    """Nothing for a single change, which can't be left out."""
    return markdown.details("Its changes, by number", f"{numbered(changes)}\n\n{HOW_TO_DROP}") if changes[1:] else ""


def read_words(text: str, changes: Sequence[Change], by_number: bool = True) -> tuple[list[Change], bool]:
    """The changes that it asks to leave out, and whether it says more. None, if the rest may take that back."""
    named, others = [], []
    for sentence in _END_OF_SENTENCE.split(_NUMBER_SIGN.sub("", text.lower())):
        asked, *reason = _REASON.split(" ".join(sentence.split()), maxsplit=1)
        found = _changes_named(asked, changes, by_number)
        named += found
        if (not found or any(map(_SECOND_THOUGHT.search, reason))) and not _COURTESY.fullmatch(sentence.strip()):
            others.append(" ".join(reason) if found else sentence)
    is_sure = not any(map(_SECOND_THOUGHT.search, others))
    return [each for each in changes if each in named and is_sure], bool(others)


def _changes_named(sentence: str, changes: Sequence[Change], by_number: bool) -> list[Change]:
    """None unless that is all it asks, and each name fits one change."""
    if not (asked := _LEAVING_OUT.fullmatch(sentence)):
        return []
    names = [each for each in re.split(r",? and |,", asked[1]) if _words(each)]
    if not by_number and any("".join(_words(each)).isdecimal() for each in names):
        return []
    whole = _named(asked[1], changes)
    named = [whole] if whole else [_named(each, changes) for each in names]
    return [each for each in changes if each in named] if all(named) else []


def _named(name: str, changes: Sequence[Change]) -> Change | None:
    words = _words(name)
    if changes and len(words) == 1 and (number := min(words)).isdecimal():
        if not (len(number) < 4 and 1 <= int(number) <= len(changes)):
            raise Refusal(f"There is no change {number[:10]}: they are numbered from 1 to {len(changes)}.")
        return changes[int(number) - 1]
    fitting = [each for each in changes if words and words <= _words(each.words)]
    return fitting[0] if len(fitting) == 1 else None


def _words(text: str) -> set[str]:
    return {each.removesuffix("s") for each in re.findall(r"[^\W_]+", text.lower()) if each not in _FILLERS}


def as_told_to_a_model(revisions: Sequence[Revision]) -> str:
    said = (f"{each.by} wrote:\n\n{markdown.block(each.text)}" for each in revisions)
    lead = "# What the reviewers ask\n\nOldest first. It all still holds, within your rules."
    return markdown.paragraphs(lead, *said) if revisions else ""
