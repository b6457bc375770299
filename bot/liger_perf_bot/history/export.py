"""The history in the columns of Liger's `all_benchmark_data.csv`."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from liger_perf_bot.history import reading
from liger_perf_bot.history.reading import Entry, Latest
from liger_perf_bot.store.database import Store
from liger_perf_bot.store.history_tables import Series
from liger_perf_workflows.liger.providers import PYTORCH
from liger_perf_workflows.request import Pass

_HEADER = (
    "kernel_name,kernel_provider,kernel_operation_mode,metric_name,metric_unit,x_name,x_label,x_value,"
    "y_value_50,y_value_20,y_value_80,extra_benchmark_config_str,gpu_name,timestamp,liger_version\n"
)
_LIGERS_NAMES = {PYTORCH: "torch"}
_POINTS_A_CHUNK = 1000
# A spreadsheet may split a line at any of these separators, whatever the quotes say.
_FORMULA_START = re.compile(r"""(^|[,;])(?=[\s"]*[=+\-@])""")


def chunks(store: Store, latest: Sequence[Latest], every_point: bool) -> Iterator[str]:
    """Holds no connection between chunks, since the reader may be slow."""
    yield _HEADER
    # Liger's visualizer plots the first configuration that it meets, so the one with the most shapes leads.
    shapes = Counter(_configuration(each.series) for each in latest)
    ordered = sorted(latest, key=lambda each: (each.series.kernel, -shapes[_configuration(each.series)]))
    if not every_point:
        yield _lines(row for each in ordered for row in _rows(each.series, [each.entry]))
        return
    for each in ordered:
        last = None
        while True:
            with store.session() as session:
                entries = reading.entries(session, each.series, _POINTS_A_CHUNK, before=last)
            if not entries:
                break
            last = entries[-1].point
            yield _lines(_rows(each.series, entries))


def _rows(series: Series, entries: Iterable[Entry]) -> Iterator[list[object]]:
    who = series.kernel, _LIGERS_NAMES.get(series.provider, series.provider)
    axis = ("model_config", "model configuration") if series.model else ("rows", "rows")
    x = *axis, _as_text(series.model) or reading.dimensions(series)[0]
    where = _configuration(series)[1], _as_text(series.gpu)
    for entry in entries:
        point = entry.point
        # The prefix keeps a hash such as 1234e56 from being read as a number.
        when = datetime.fromtimestamp(point.at, UTC).strftime("%Y-%m-%d %H:%M:%S"), f"git-{entry.run.commit[:12]}"
        for which in Pass:
            times = getattr(point, f"{which}_us"), *(point.spread or {}).get(which, (None, None))
            in_ms = ("" if us is None else round(us / 1000, 6) for us in times)
            yield [*who, which, "speed", "ms", *x, *in_ms, *where, *when]
        yield [*who, Pass.FULL, "memory", "MB", *x, *[round(point.peak_bytes / 2**20, 6)] * 3, *where, *when]


def _configuration(series: Series) -> tuple[str, str]:
    """With its kernel. It holds all that the x axis doesn't."""
    rows, width, dtype = reading.dimensions(series)
    fixed = {"rows": rows} if series.model else {"width": width}
    return series.kernel, json.dumps(fixed | {"dtype": dtype, "tensors": series.case_key.count(" ")})


def _as_text(words: str) -> str:
    return _FORMULA_START.sub(r"\1'", words)


def _lines(rows: Iterable[Iterable[object]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(rows)
    return buffer.getvalue()
