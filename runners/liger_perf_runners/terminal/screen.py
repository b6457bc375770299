"""Messages, progress bars and questions for a person at a terminal."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from liger_perf_workflows.revision import HOW_TO_DROP
from liger_perf_workflows.text.terminal import for_terminal
from liger_perf_workflows.workflow import Observer


class Terminal:
    def __init__(self, quiet_stdout: bool) -> None:
        self._errors = Console(stderr=True, highlight=False)
        self._console = self._errors if quiet_stdout else Console(highlight=False)

    def show(self, message: str) -> None:
        # A job in the terminal has no thread to comment in.
        self._console.print(for_terminal(message.replace(HOW_TO_DROP, "")), "")

    def say(self, text: str) -> None:
        self._console.print(text, markup=False, soft_wrap=True)

    def complain(self, text: str) -> None:
        self._errors.print(text, markup=False, style="red", soft_wrap=True)

    def ask(self, question: str) -> str | None:
        """None when nobody is there to answer."""
        try:
            return self._errors.input(f"{question} ", markup=False).strip().lower()
        except EOFError:
            self._errors.print()
            return None

    @contextmanager
    def progress(self, title: str) -> Iterator[Observer]:
        columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
        with Progress(*columns, console=self._errors, transient=True, disable=not self._errors.is_terminal) as bar:
            yield _Bar(bar, title)


class _Bar:
    def __init__(self, bar: Progress, title: str) -> None:
        self._bar, self._title = bar, title
        self._task = bar.add_task(title, total=None)

    def step(self, doing: str, done: int, total: int) -> None:
        self._bar.update(self._task, description=f"{self._title}: {doing}", completed=done, total=total)
        if self._bar.disable:
            self._bar.console.print(f"{self._title}: {doing}", markup=False)

    def saved(self) -> None:
        """The workspace is already where its reader looks."""
