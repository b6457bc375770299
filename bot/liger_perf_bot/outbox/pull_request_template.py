"""Lays a pull request's body out under the headings of the repository's template."""

import re
from dataclasses import dataclass
from itertools import pairwise

from markdown_it import MarkdownIt

from liger_perf_bot.github.repo import Repo
from liger_perf_workflows.text.markdown import paragraphs

_FOLDERS = (".github", "", "docs")
_NAME = re.compile(r"(.*/)?pull_request_template(\.md|\.txt)?", re.IGNORECASE)
_LARGEST_TEMPLATE = 16 * 2**10
_INSTRUCTIONS = re.compile(r"<!--.*?(-->|\Z)", re.DOTALL)
_BOX = re.compile(r"(\s*[-*+] )\[[ xX]\]( .*)")
_FIELD = re.compile(r"[-*+] ([^:\[\]]{1,60}):")
# Headings that mean the same.
_TOPICS = (r"\btest|verif|validat", r"summary|descri|overview|\bwhat\b|\bchanges\b|motivation")
_MARKDOWN = MarkdownIt("commonmark").disable("inline")


@dataclass
class _Section:
    heading: str
    text: str


def template_of(repo: Repo) -> str | None:
    for folder in _FOLDERS:
        for path in filter(_NAME.fullmatch, repo.files_in(folder)):
            return (repo.file(path) or b"")[:_LARGEST_TEMPLATE].decode("utf-8-sig", errors="replace")
    return None


def follow(template: str, body: str) -> str:
    """Keeps the template's headings, fields and boxes, ticks none of them, and loses nothing of the body."""
    form = _sections(_INSTRUCTIONS.sub("", template.replace("\r\n", "\n")))
    answers: list[list[str]] = [[] for _ in form]
    unasked = []
    for section in _sections(body):
        if (index := _place(section, form)) is None:
            unasked.append(paragraphs(section.heading, section.text).rstrip())
        else:
            answers[index].append(section.text)
    filled = (
        part
        for section, answer in zip(form, answers, strict=True)
        for part in (section.heading, *answer, _still_asked(section.text, body, bool(answer)))
    )
    has_summary = any(re.search(_TOPICS[-1], section.heading, re.IGNORECASE) for section in form)
    return paragraphs(*filled, *unasked) if has_summary else paragraphs(*unasked, *filled)


def _sections(text: str) -> list[_Section]:
    lines = text.split("\n")
    tokens = _MARKDOWN.parse(text)
    spans = [token.map for token in tokens if token.type == "heading_open" and token.level == 0 and token.map]
    edges = pairwise([[0, 0], *spans, [len(lines), len(lines)]])
    return [
        _Section("\n".join(lines[start:end]), "\n".join(lines[end:following]).strip())
        for (start, end), (following, _) in edges
    ]


def _place(section: _Section, form: list[_Section]) -> int | None:
    titles = [each.heading.strip("#=-: \n").lower() for each in form]
    if (title := section.heading.strip("#=-: \n").lower()) in titles:
        return titles.index(title)
    topics = list(map(_topic, titles))
    return topics.index(_topic(title)) if _topic(title) and _topic(title) in topics else None


def _topic(title: str) -> str | None:
    return next((topic for topic in _TOPICS if re.search(topic, title)), None)


def _still_asked(questions: str, body: str, answered: bool) -> str:
    """What the body doesn't say already. An answered section drops its prose, which asked for the answer."""
    kept = []
    for line in questions.split("\n"):
        if box := _BOX.fullmatch(line.rstrip()):
            if f"]{box[2]}" not in body:
                kept.append(f"{box[1]}[ ]{box[2]}")
        elif asked := _FIELD.match(line):
            if f"- {asked[1]}:".lower() not in body.lower():
                kept.append(line)
        elif not answered:
            kept.append(line)
    return "\n".join(kept).strip()
