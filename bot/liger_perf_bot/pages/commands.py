"""The commands that the pages suggest. Each asks for the very branch, GPU and shape that its page shows."""

from dataclasses import dataclass

from liger_perf_bot.history.reading import Entry, Latest, dimensions
from liger_perf_workflows.request import GpuFamily


@dataclass(frozen=True)
class Commands:
    # A comment works on the default branch alone, and a terminal on whatever is checked out.
    is_default_branch: bool

    def of(self, verb: str, words: str, family: GpuFamily) -> str:
        gpu = "" if family is GpuFamily.AUTO else f" gpu={family}"
        return f"{'/' * self.is_default_branch}liger-perf {verb} {words}{gpu}"

    def bisect(self, shown: Latest, entries: list[Entry]) -> str | None:
        """Over these entries, of which the newest is first."""
        series, good, bad = shown.series, entries[-1].run.commit[:12], entries[0].run.commit[:12]
        rows, width, dtype = dimensions(series)
        shape = f"model={series.model}" if series.model else f"rows={rows} width={width} dtype={dtype}"
        return (
            self.of("bisect", f"{series.kernel} good={good} bad={bad} {shape}", shown.entry.family)
            if good != bad
            else None
        )
