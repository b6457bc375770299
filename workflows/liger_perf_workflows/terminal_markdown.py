"""Shows GitHub's Markdown in a terminal."""

import re
from typing import ClassVar

from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import Markdown, MarkdownElement, TableElement
from rich.table import Table

_FOR_A_TERMINAL = [
    (r"(?s)<!--.*?-->", ""),
    (r"(?s)<details>\s*<summary>(.*?)</summary>", r"**▾ \1**"),
    (r"</details>", ""),
    (r"!\[([^\]]*)\]\([^)]*\)", r"*(plot: \1)*"),
    # The stand-in for GitHub serves no pages.
    (r"\[([^\]]*)\]\(http://127\.0\.0\.1[^)]*\)", r"\1"),
    ("\u200b", ""),
    # A terminal obeys control characters, and much of this text comes from a runner.
    (r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", ""),
]


def readable(body: str) -> str:
    for pattern, replacement in _FOR_A_TERMINAL:
        body = re.sub(pattern, replacement, body)
    return body.strip()


def for_terminal(body: str) -> Markdown:
    return _Markdown(readable(body))


class _FoldingTable(TableElement):
    """Rich would cut a narrow cell short, and a figure with it."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            for column in table.columns if isinstance(table, Table) else ():
                column.overflow = "fold"
            yield table


class _Markdown(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = Markdown.elements | {"table_open": _FoldingTable}
