import csv
import io
import json
import runpy
import shutil
import sys

from liger_perf_bot.history import export
from tests.bot.pages.site import H100, KERNELS, figure

CSV = f"{KERNELS}/history.csv"


def rows_of(response):
    assert response.headers["content-type"] == "text/csv; charset=utf-8"
    return list(csv.DictReader(io.StringIO(response.text)))


def test_the_latest_figures_come_in_ligers_units(site):
    site.measure(figure(forward=1))
    last = site.measure(figure(spread={"forward": (39, 42)}), figure("other"))
    forward, backward, full, memory = rows_of(site.get(CSV, kernel="gain"))
    assert json.loads(forward.pop("extra_benchmark_config_str")) == {"width": 4096, "dtype": "bfloat16", "tensors": 1}
    assert list(forward.values()) == [
        *("gain", "liger", "forward", "speed", "ms", "rows", "rows", "8192", "0.04", "0.039", "0.042"),
        *(H100, "2026-01-03 00:00:00", f"git-{last.commit[:12]}"),
    ]
    assert [backward["y_value_50"], backward["y_value_20"], full["y_value_50"]] == ["0.06", "", "0.1"]
    assert [memory["metric_name"], memory["metric_unit"], memory["y_value_50"]] == ["memory", "MB", "128.0"]


def test_the_whole_history_has_each_measurement_once(site, monkeypatch):
    monkeypatch.setattr(export, "_POINTS_A_CHUNK", 2)
    for forward in range(1, 6):
        site.measure(figure(forward=1000 * forward), created_at=1)
    site.measure(figure(forward=9000), gpu="NVIDIA A100")
    site.measure(figure(forward=7000), base_branch="release")
    forwards = [row for row in rows_of(site.get(CSV, all=1)) if row["kernel_operation_mode"] == "forward"]
    assert sorted(float(row["y_value_50"]) for row in forwards) == [1, 2, 3, 4, 5, 9]


def test_no_cell_starts_a_formula(site):
    for words in ("=1+1", "+1", "-1", "@SUM(A1)", 'x;"=1', "x, =1"):
        site.measure(figure(model=words), gpu=words)
    text = site.get(CSV).text
    assert len(rows_of(site.get(CSV))) == 6 * 4
    for separator in ",;":
        cells = [cell for row in csv.reader(io.StringIO(text), delimiter=separator) for cell in row]
        assert not [cell for cell in cells if cell.lstrip(' "').startswith(("=", "+", "-", "@"))]


def test_ligers_visualizer_plots_it(site, job, liger, tmp_path, monkeypatch):
    site.finish("profile", job.workspace)
    site.measure(*(figure(provider="pytorch", case_key=f"{rows} 4096 bfloat16", rows=rows) for rows in (1024, 8192)))
    site.measure(*(figure(model=model, width=width) for model, width in (("llama", 4096), ("qwen", 3584))))
    (tmp_path / "ours.csv").write_text(text := site.get(CSV).text)
    with (liger / "benchmark/data/all_benchmark_data.csv").open() as ligers:
        assert text.startswith(ligers.readline())

    # A copy, since it saves its plots beside itself.
    script = shutil.copy(liger / "benchmark/benchmarks_visualizer.py", tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    options = "--kernel-name gain --metric-name speed --kernel-operation-mode full --data-file ours.csv"
    monkeypatch.setattr(sys, "argv", [script, *options.split()])
    visualizer = runpy.run_path(script, run_name="__main__")
    assert (tmp_path / "visualizations/gain_speed_full_token_length.png").is_file()

    def plotted(*choices):
        config = visualizer["VisualizationsConfig"]("gain", *choices, data_file=str(tmp_path / "ours.csv"))
        return sorted((row.kernel_provider, row.x_value) for row in visualizer["load_data"](config).itertuples())

    rows = [("liger", "1024"), ("liger", "4096"), ("liger", "8192"), ("torch", "1024"), ("torch", "8192")]
    assert plotted("speed") == plotted("memory") == rows
    assert plotted("speed", "forward", "model_config") == [("liger", "llama"), ("liger", "qwen")]
