"""Shows GitHub's Markdown in a terminal."""

import re
from typing import ClassVar

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import Markdown, MarkdownElement, TableElement
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

_BETWEEN_COLUMNS = 3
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


def folded(body: str) -> str:
    """With its folds shut, as GitHub first shows it."""
    innermost = r"(?s)<details>\s*<summary>((?:(?!</summary>).)*)</summary>(?:(?!<details>).)*?</details>"
    shut, count = re.subn(innermost, r"▸ \1", body)
    return folded(shut) if count else re.sub(r"(?m)^(▸ .*)\n\n(?=▸)", r"\1 ", body)


def for_terminal(body: str) -> Markdown:
    return _Markdown(readable(body))


class _WholeWordTable(TableElement):
    """Rich would cut a narrow cell short or split it, and a figure with it. A table that can't fit becomes a list."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        assert self.header and self.header.row
        lines = [self.header.row, *(self.body.rows if self.body else [])]
        header, *rows = ([cell.content.plain for cell in line.cells] for line in lines)
        if (widths := _widths([header, *rows], options.max_width)) is None:
            for first, *others in rows:
                facts = (f"{name}: {cell}" for name, cell in zip(header[1:], others, strict=False) if cell != "–")
                yield Text(first, "bold")
                yield Padding(Text(" · ".join(facts)), (0, 0, 0, 2), expand=False)
            return
        for table in super().__rich_console__(console, options):
            for column, width in zip(table.columns if isinstance(table, Table) else (), widths, strict=False):
                column.width, column.overflow = width, "fold"
            yield table


def _widths(rows: list[list[str]], room: int) -> list[int] | None:
    """Each column gets its longest word, and a share of the room that is left."""
    columns = list(zip(*rows, strict=False))
    least = [max((cell_len(word) for cell in column for word in cell.split()), default=1) for column in columns]
    wanted = [max(max(map(cell_len, column)) - its, 0) for column, its in zip(columns, least, strict=True)]
    if (spare := room - sum(least) - _BETWEEN_COLUMNS * len(columns)) < 0:
        return None
    share = min(spare / (sum(wanted) or 1), 1)
    return [its + int(more * share) for its, more in zip(least, wanted, strict=True)]


class _Markdown(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = Markdown.elements | {"table_open": _WholeWordTable}
