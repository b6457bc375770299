"""Shows GitHub's comments and diffs in a terminal."""

from rich.console import Console, RenderableType
from rich.panel import Panel
from rich.syntax import Syntax
from rich.text import Text

from liger_perf_bot.stand_in import CheckRun, Comment, PullRequest
from liger_perf_workflows.text.terminal import folded, for_terminal


def show_comment(console: Console, comment: Comment) -> None:
    colour = "blue" if comment.author.type == "Bot" else "green"
    _panel(console, for_terminal(folded(comment.body)), comment.author.login, colour)


def show_pull_request(console: Console, pull: PullRequest) -> None:
    title = f"{'Draft pull' if pull.draft else 'Pull'} request #{pull.number}: {pull.title}"
    _panel(console, for_terminal(folded(pull.body)), title, "magenta")


def show_check_run(console: Console, run: CheckRun) -> None:
    _panel(console, Text(f"{run.conclusion}. {run.title}"), f"Check run: {run.name}", "yellow")


def show_diff(console: Console, pull: PullRequest) -> None:
    if console.is_terminal:
        console.print(Syntax(pull.diff.rstrip("\n"), "diff", background_color="default", word_wrap=True))
    else:
        console.out(pull.diff, end="", highlight=False)


def _panel(console: Console, content: RenderableType, title: str, colour: str) -> None:
    console.print(Panel(content, title=Text(title), title_align="left", border_style=colour))
