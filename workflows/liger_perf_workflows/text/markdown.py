"""Puts outside text into GitHub Markdown so that it stays text."""

import re
from collections.abc import Iterable, Sequence

_PUNCTUATION = re.compile(r"([\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_]))")
# GitHub finds mentions, references and links after it has removed backslashes; a zero-width space stops it.
_TRIGGERS = re.compile(r"(@|#|\bGH-(?=\d)|:(?=//)|\bwww(?=\.))", re.IGNORECASE)
# Controls, lone surrogates, and the marks that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")
_BLOCK_START = re.compile(r"^(?=[-+=#]|\d+[.)](?: |$))")


def text(value: object) -> str:
    """One line of prose. `Backticked` words keep their code style; nothing else is markup."""
    pieces = re.split(r"(?<!`)`([^`]+)`(?!`)", _one_line(value))
    escaped = "".join(code(piece) if index % 2 else _escape(piece) for index, piece in enumerate(pieces))
    return _BLOCK_START.sub("\u200b", escaped)


def code(value: object) -> str:
    content = _one_line(value).replace("|", "¦").replace("`", "'")
    return f"`{content}`" if content else ""


def block(content: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", content))])
    return f"{fence}{language}\n{content.rstrip()}\n{fence}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are Markdown already."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def details(summary: str, body: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"


def paragraphs(*parts: str) -> str:
    return "\n\n".join(part for part in parts if part) + "\n"


def _one_line(value: object) -> str:
    return _UNPRINTABLE.sub("\ufffd", " ".join(str(value).split()))


def _escape(piece: str) -> str:
    piece = _PUNCTUATION.sub(r"\\\1", piece).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _TRIGGERS.sub("\\1\u200b", piece)
