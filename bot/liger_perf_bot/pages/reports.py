"""The bot's Markdown as HTML. It quotes runners and models, so no tag of its own gets through but a fold's."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.rules_block import StateBlock
from markdown_it.token import Token
from markupsafe import Markup, escape

from liger_perf_workflows.text import markdown

LONGEST = 200_000
_FOLD = re.compile(r"<details><summary>(.*)</summary>|</details>")
_DIFF_LINES = (("+++", "file"), ("---", "file"), ("@@", "hunk"), ("+", "added"), ("-", "removed"))

Env = dict[str, Any]


def report(text: str, plot_for: Callable[[str], str | None] = lambda _: None) -> Markup:
    """`plot_for` turns an image's address into the bot's own for it. No other image is loaded."""
    env: Env = {"plot_for": plot_for, "folds": 0}
    html = _parser().render(text[:LONGEST], env) + "</details>" * env["folds"]
    return Markup(html + '<p class="note">The rest is too long to show.</p>' * (len(text) > LONGEST))


def inline(text: str) -> Markup:
    return Markup(_parser().renderInline(text[:LONGEST], {"plot_for": lambda _: None}))


def prose(words: object) -> Markup:
    """Plain text, in which `backticked` words keep their code style."""
    return inline(markdown.text(words))


def diff(text: str) -> Markup:
    def line(words: str) -> Markup:
        kind = next((kind for start, kind in _DIFF_LINES if words.startswith(start)), "same")
        return Markup('<span class="{}">{}\n</span>').format(kind, words)

    lines = Markup().join(map(line, text.removesuffix("\n").split("\n")))
    return Markup('<pre class="diff" tabindex="0"><code>{}</code></pre>').format(lines)


class _Renderer(RendererHTML):
    def fence(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        token = tokens[idx]
        return str(diff(token.content)) if token.info == "diff" else f"<pre><code>{escape(token.content)}</code></pre>"

    def image(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        address, about = str(tokens[idx].attrs["src"]), tokens[idx].content or "A plot"
        if own := env["plot_for"](address):
            return f'<img class="plot" src="{escape(own)}" alt="{escape(about)}">'
        return f'<a href="{escape(address)}">{escape(about)}</a>' if _is_web(address) else str(escape(about))

    def heading_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        return "<h3>"

    def heading_close(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        return "</h3>"

    def table_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        return '<div class="scroll" tabindex="0"><table>'

    def table_close(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        return "</table></div>"

    def td_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        # A figure or a shape stays on one line, a phrase may wrap, and a sentence gets room to wrap in.
        words = len(tokens[idx + 1].content.split())
        return '<td class="words">' if words > 6 else '<td class="wraps">' if words > 2 else "<td>"

    def fold_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        env["folds"] += 1
        return f"<details><summary>{inline(tokens[idx].content)}</summary>"

    def fold_close(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        is_open = env["folds"] > 0
        env["folds"] -= is_open
        return "</details>" if is_open else ""


def _fold(state: StateBlock, line: int, _: int, silent: bool) -> bool:
    """The two lines that `markdown.details` writes, outside any list or quotation."""
    found = _FOLD.fullmatch(state.src[state.bMarks[line] : state.eMarks[line]]) if state.level == 0 else None
    if found and not silent:
        state.push("fold_close" if found[1] is None else "fold_open", "details", 0).content = found[1] or ""
        state.line = line + 1
    return bool(found)


def _is_web(address: str) -> bool:
    return address.startswith(("https://", "http://"))


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return _is_web(url) or url.startswith("plots/")


@cache
def _parser() -> MarkdownIt:
    parser = _Parser("commonmark", {"html": False}, renderer_cls=_Renderer).enable("table")
    parser.block.ruler.before("table", "fold", _fold)
    return parser
