"""Each run's folder, and the rows of them all as JSON, a table and a plot."""

import json
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.speedup_runs import RUNS
from liger_perf_workflows.request import Pass
from liger_perf_workflows.workspace import Workspace

REPLAY = "model-replay"
SUMMARY = "summary.json"
_TIMES = ("original_us", "optimized_us", "torch_compile_us", "limit_us")


def save_run(folder: Path, summary: dict, files: dict[str, str]) -> None:
    """Replaces what an earlier run left, so that no diff or row outlives the job that it came from."""
    for earlier in (*folder.glob("*.patch"), *folder.glob("*.csv")):
        earlier.unlink()
    for name, text in (files | {SUMMARY: as_json(summary)}).items():
        Workspace(folder).write(name, text)


def as_json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"


def write_results(folder: Path) -> None:
    summaries = {
        file.parent.name: json.loads(file.read_bytes()) for file in sorted(folder.glob(f"speedups/*/{SUMMARY}"))
    }
    (folder / "kernels.md").write_text(every_kernel(summaries), encoding="utf-8")
    jobs = [summary["rows"] for summary in summaries.values() if "rows" in summary]
    jobs.sort(key=lambda rows: (rows[0]["source"] == REPLAY, rows[0]["kernel"], rows[0]["release"], rows[0]["case"]))
    (folder / "speedups.json").write_text(as_json([row for rows in jobs for row in rows]), encoding="utf-8")
    # One line for each job: forward plus backward, or the one pass that it was asked to tune.
    shown = [max(rows, key=lambda row: row["pass"] == Pass.FULL) for rows in jobs]
    (folder / "speedups.md").write_text(table(shown), encoding="utf-8")
    plot(shown).savefig(folder / "speedups.png", dpi=120)


def table(rows: list[dict]) -> str:
    def beside(row, key):
        return f"{row[key]:,.0f} µs ({row['optimized_us'] / row[key] - 1:+.1%})" if row[key] else "–"

    lines = ["| Kernel | Release | Case | Pass | Source | Original | Optimized | Speed-up | torch.compile | Limit |"]
    lines.append("|---" * 10 + "|")
    for row in rows:
        cells = [row[key] for key in ("kernel", "release", "case", "pass", "source")]
        cells += [f"{row[key]:,.0f} µs" for key in ("original_us", "optimized_us")]
        cells += [
            f"{row['original_us'] / row['optimized_us']:.2f}×",
            beside(row, "torch_compile_us"),
            beside(row, "limit_us"),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join([*lines, "", "In brackets: how much more time the optimized kernel takes.", ""])


def every_kernel(summaries: dict[str, dict]) -> str:
    """The best that any run found, at the case of its first run that timed both passes and has a winner, if any has."""
    lines = [
        "| Kernel | Case | GPU | Liger | Our best | torch.compile | Limit | Share of the limit |",
        "|---" * 8 + "|",
    ]
    for kernel in sorted({run.kernel for run in RUNS.values()}):
        own = [summaries[name] for name, run in RUNS.items() if run.kernel == kernel and name in summaries]
        rows = [row | its["machine"] for its in own for row in its.get("rows") or its.get("unchanged") or []]
        if not (rows := [row for row in rows if (row["pass"], row["release"]) == (Pass.FULL, "0.8.7")]):
            lines.append(f"| {kernel} | not searched |{' – |' * 6}")
            continue
        case = max(rows, key=lambda row: bool(row["source"]))["case"]
        row = max((row for row in rows if row["case"] == case), key=lambda e: e["original_us"] / e["optimized_us"])
        times = [f"{row[key]:,.0f} µs" if row[key] else "–" for key in _TIMES]
        times[1] = f"{times[1]}{', replayed' * (row['source'] == REPLAY)}" if row["source"] else "no gain"
        share = f"{row['limit_us'] / row['optimized_us' if row['source'] else 'original_us']:.0%}"
        lines.append(f"| {' | '.join([kernel, row['case'], row['gpu'].split()[1], *times, share])} |")
    return "\n".join([*lines, ""])


def plot(rows: list[dict]) -> Figure:
    figure = Figure(figsize=(9, 1.2 + 0.55 * len(rows)), layout="constrained")
    axes = figure.subplots()
    series = {"liger-perf": "optimized_us", "torch.compile": "torch_compile_us", "The limit": "limit_us"}
    for shift, (label, key) in enumerate(series.items(), start=-1):
        known = {place + shift / 4: row["original_us"] / row[key] for place, row in enumerate(rows) if row[key]}
        axes.bar_label(axes.barh(list(known), list(known.values()), 0.25, label=label), fmt="%.2f×", fontsize=7)
    labels = [f"{row['kernel']} {row['release']}, {row['source']}\n{row['case']}, {row['pass']}" for row in rows]
    axes.set_yticks(range(len(rows)), labels, fontsize=8)
    axes.invert_yaxis()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("Speed-up over Liger, in GPU time")
    axes.margins(x=0.08)
    figure.legend(loc="outside upper right", ncols=3)
    return figure
