"""The suite's rows as JSON, a table and a plot."""

import json
from pathlib import Path

from matplotlib.figure import Figure

from liger_perf_workflows.request import Pass

REPLAY = "model-replay"


def write_results(folder: Path, new: list[dict]) -> None:
    def key(row):
        return row["kernel"], row["release"], row["case"], row["pass"], row["source"] == REPLAY

    file = folder / "speedups.json"
    rows = list({key(row): row for row in [*(json.loads(file.read_text()) if file.is_file() else []), *new]}.values())
    rows.sort(key=lambda row: (row["source"] == REPLAY, *key(row)[:3]))
    file.write_text(json.dumps(rows, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    # One line for each job: forward plus backward, or the one pass that it was asked to tune.
    whole = {key(row)[:3] for row in rows if row["pass"] == Pass.FULL}
    shown = [row for row in rows if row["pass"] == Pass.FULL or key(row)[:3] not in whole]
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
