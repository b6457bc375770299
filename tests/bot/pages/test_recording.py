import json
import math

import pytest
from sqlalchemy import func, select

from fixtures.made_up import MACHINE, Job, case
from liger_perf_bot.background.maintenance import Maintenance
from liger_perf_bot.history import recording
from liger_perf_bot.store.history_tables import Point, Run, Series
from liger_perf_bot.store.tables import Origin
from liger_perf_workflows.compare.records import ProviderFigures, SideBySide, Size
from liger_perf_workflows.judging.speed.cells import Metric, key_of
from liger_perf_workflows.optimize.figures import of_profile
from liger_perf_workflows.search.records import Profile
from liger_perf_workflows.workflow import Figures
from liger_perf_workflows.workspace import Workspace
from tests.bot.pages.site import KERNELS, figure
from tests.workflows.made_up_history import Branch

LARGEST = "8192×4096 bfloat16"


def kept(site):
    with site.bot.store.session() as session:
        return session.execute(select(Series, Point, Run).select_from(Point).join(Series).join(Run)).all()


def edit(workspace, name, change):
    record = json.loads((workspace.root / f"records/{name}.json").read_text())
    change(record)
    workspace.write(f"records/{name}.json", json.dumps(record))


def side_by_side(folder, sweep_mode="token_length"):
    figures = ProviderFigures(
        forward_us=1, backward_us=2, peak_bytes=3, speedup=1, speedup_interval=(1, 1), memory_ratio=1
    )
    providers = dict.fromkeys(("liger", "pytorch", "cutile"), figures)
    key = key_of(case(8192, 4096), Metric.FORWARD)
    size = Size(shape=LARGEST, key=key, model="llama", right=["liger", "pytorch"], figures=providers, remarks={})
    workspace = Workspace(folder)
    workspace.save(
        "compare", SideBySide(kernel="gain", commit="", machine=MACHINE, sweep_mode=sweep_mode, sizes=[size])
    )
    return workspace


def test_a_profile_a_check_and_a_comparison_meet_in_one_series(site_on_each_database, job, tmp_path):
    site, branch = site_on_each_database, Branch(tmp_path / "check")
    branch.check()
    branch.commit(backward=0.5)
    branch.check()
    workspaces = {"profile": job.workspace, "check": Workspace(branch.folder), "compare": side_by_side(tmp_path / "c")}
    jobs = [site.finish(stage, workspace) for stage, workspace in workspaces.items()]
    for each, workspace in zip(jobs, workspaces.values(), strict=True):
        site.record(each, workspace)

    largest = sorted((row for row in kept(site) if row.Series.shape == LARGEST), key=lambda row: row.Point.at)
    own = [row for row in largest if row.Series.provider == "liger"]
    assert [(run.stage, run.commit, round(point.backward_us)) for _, point, run in own] == [
        ("profile", jobs[0].commit, 100),
        ("check", jobs[1].commit, 50),
        ("compare", jobs[2].commit, 2),
    ]
    assert {(series.id, series.gpu, series.branch) for series, _, _ in own} == {(own[0][0].id, "NVIDIA H100", "main")}
    assert own[1].Run.toolchain.startswith("torch 2.11, Triton")
    # cuTile's results were wrong.
    assert {row.Series.provider for row in largest} == {"liger", "liger_compiled", "pytorch"}
    assert "3 measurements" in site.page(f"{KERNELS}/kernels/gain").text
    assert site.get(f"{KERNELS}/history.csv", all=1).text.count("\n") == 1 + 4 * len(kept(site))


def test_a_sweep_over_models_keeps_their_names(site, tmp_path):
    site.finish("compare", side_by_side(tmp_path / "compare", "model_config"))
    assert {row.Series.model for row in kept(site)} == {"llama"}


def test_a_search_adds_its_peers_and_no_variant(site, job):
    site.finish("search", job.search({"forward": 0.5}).workspace)
    assert {(row.Series.provider, round(row.Point.forward_us, -1)) for row in kept(site)} == {
        ("pytorch", 200),
        ("torch_compile", 80),
    }


def test_a_kernel_is_ranked_at_its_scripts_largest_shape_whatever_was_asked_for(site, tmp_path):
    site.finish("profile", Job(tmp_path / "gain", shape={"rows": 7}).workspace)
    assert [row.Series.shape for row in kept(site) if row.Point.bound] == [LARGEST]
    assert "7×4096 bfloat16" in {row.Series.shape for row in kept(site)}


def test_only_a_branchs_own_timed_code_is_history(site, job):
    for origin in (Origin.PULL_REQUEST, Origin.FORK):
        site.finish("profile", job.workspace, origin=origin)
    assert job.search({"forward": 0.5}).finalize().figures is None
    edit(job.workspace, "profile", lambda record: record["machine"].update(simulated=True))
    site.finish("profile", job.workspace)
    assert kept(site) == []
    assert "No kernel has been timed yet" in site.page(KERNELS).text


def test_the_history_outlives_the_workspace(site, job):
    pruned = site.finish("profile", job.workspace, report="A report", prune_at=1)
    site.bot.timers.take_turn("catching up", 3600)
    Maintenance(site.bot).do_those_due()
    assert "have been pruned" in site.page(f"/jobs/{pruned.key}").text
    assert site.page(KERNELS).row("gain")[1] == "50%"


def test_a_figure_out_of_bounds_costs_only_itself(site, job):
    def spoil(record):
        first, second, third, _ = (trace["reading"] for trace in record["traces"]["cases"])
        first["forward_us"] = [math.inf] * 24
        second["backward_us"] = [-1] * 24
        third["peak_bytes"] = 10**30
        record["machine"].update(gpu="A\0\u202e card\n" + "x" * 10_000, torch="9" * 10_000)
        record["commit"] = "not the job's"

    edit(job.workspace, "profile", spoil)
    finished = site.finish("profile", job.workspace)
    ((series, _, run),) = kept(site)
    assert (series.shape, run.commit) == ("2048×8192 bfloat16", finished.commit)
    assert series.gpu.startswith("A card x") and len(series.gpu) <= 80 and len(run.toolchain) <= 160


def test_figures_that_make_no_sense_fail_no_job(site, job):
    whole = (job.workspace.root / "records/profile.json").read_text()
    for spoil in (
        lambda record: record["traces"].update(cases=[]),
        lambda record: record["traces"]["ceilings"].update(bytes_per_us=0),
        lambda record: record["traces"]["cases"][0]["case"].update(args=[]),
        lambda record: record["traces"]["cases"][0]["reading"].update(backward_us=[1]),
    ):
        job.workspace.write("records/profile.json", whole)
        edit(job.workspace, "profile", spoil)
        rows = of_profile("gain", job.workspace.load("profile", Profile))
        recording.record(site.bot.store, site.add_job(), Figures(MACHINE, rows))
    assert kept(site) == []


def test_one_stage_adds_a_bounded_number_of_rows(site, job, monkeypatch):
    monkeypatch.setattr(recording, "MOST_FIGURES", 2)
    site.finish("profile", job.workspace)
    with site.bot.store.session() as session:
        assert session.scalar(select(func.count(Point.id))) == 2


@pytest.mark.parametrize("field", ["kernel", "provider", "shape", "case_key"])
def test_a_name_that_reaches_addresses_and_files_has_a_fixed_form(field):
    with pytest.raises(ValueError, match=field):
        figure(**{field: "=../<b>"})
