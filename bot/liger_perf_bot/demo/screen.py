"""Shows GitHub's comments and diffs in a terminal."""

import re

from rich.console import Console, RenderableType
from rich.markdown import Markdown
from rich.panel import Panel
from rich.syntax import Syntax
from rich.text import Text

from liger_perf_bot.stand_in import Comment, PullRequest

_FOR_A_TERMINAL = [
    (r"(?s)<!--.*?-->", ""),
    (r"(?s)<details>\s*<summary>(.*?)</summary>", r"**▾ \1**"),
    (r"</details>", ""),
    (r"!\[([^\]]*)\]\([^)]*\)", r"*(plot: \1)*"),
    # The stand-in serves no pages.
    (r"\[([^\]]*)\]\(http://127\.0\.0\.1[^)]*\)", r"\1"),
    ("\u200b", ""),
    # A terminal obeys control characters, and much of this text comes from a runner.
    (r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", ""),
]


def readable(body: str) -> str:
    for pattern, replacement in _FOR_A_TERMINAL:
        body = re.sub(pattern, replacement, body)
    return body.strip()


def show_comment(console: Console, comment: Comment) -> None:
    colour = "blue" if comment.author.type == "Bot" else "green"
    _panel(console, Markdown(readable(comment.body)), comment.author.login, colour)


def show_pull_request(console: Console, pull: PullRequest) -> None:
    title = f"{'Draft pull' if pull.draft else 'Pull'} request #{pull.number}: {pull.title}"
    _panel(console, Markdown(readable(pull.body)), title, "magenta")


def show_diff(console: Console, pull: PullRequest) -> None:
    if console.is_terminal:
        console.print(Syntax(pull.diff.rstrip("\n"), "diff", background_color="default", word_wrap=True))
    else:
        console.out(pull.diff, end="", highlight=False)


def _panel(console: Console, content: RenderableType, title: str, colour: str) -> None:
    console.print(Panel(content, title=Text(title), title_align="left", border_style=colour))
