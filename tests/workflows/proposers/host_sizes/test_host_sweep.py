"""The sweep on a small chunked op of our own. Launches and memory are real; only the clock is made up."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from fixtures.made_up import Unwatched
from liger_perf_runners.lab.local import open_lab
from liger_perf_workflows.judging.liger_tests import run_gate
from liger_perf_workflows.judging.speed.ratios import memory_saving
from liger_perf_workflows.judging.verification import Rightness
from liger_perf_workflows.lab.experiments import Sweep, SweepReadings
from liger_perf_workflows.lab.host_choices import Chosen
from liger_perf_workflows.liger.paths import kernel_file
from liger_perf_workflows.optimize.profile import profile
from liger_perf_workflows.optimize.search import search
from liger_perf_workflows.options.parsing import parse_request
from liger_perf_workflows.proposers.host_sizes.callers import left_to_the_op
from liger_perf_workflows.proposers.host_sizes.choices import likely_sizes, with_code
from liger_perf_workflows.proposers.host_sizes.knobs import Knob
from liger_perf_workflows.proposers.host_sizes.lean_loops import leaner
from liger_perf_workflows.proposers.host_sizes.proposer import HostSweep
from liger_perf_workflows.request import Device, Pass
from liger_perf_workflows.search.notebook import Notebook
from liger_perf_workflows.search.ranking import Ranking
from liger_perf_workflows.search.records import Profile, SearchRecord
from liger_perf_workflows.source.op_files import Project
from liger_perf_workflows.workflow import StageContext
from liger_perf_workflows.workspace import Workspace
from tests.runners.edits import edit, verdict_on

SAMPLES, FILE = Path(__file__).with_name("samples"), kernel_file("energy")
SOURCE = (SAMPLES / "energy.py").read_text()
LOOP = SOURCE[SOURCE.index("        step = 8") : SOURCE.index("            scores =")]


def looping(*lines, parameter=""):
    source = SOURCE.replace(LOOP, "".join(f"        {line}\n" for line in lines))
    return source.replace("x, weight):", f"x, weight{parameter}):")


def by_steps(step):
    return f"for start in range(0, n_rows, {step}):", f"    rows = slice(start, start + {step})"


# Each with the variable that the sweep has to set.
WAYS = {
    "a constant of the module": (looping(*by_steps("_ROWS")), "rows_2"),
    "a bare number": (looping(*by_steps(8)), "chunk_size"),
    "a parameter": (looping(*by_steps("size"), parameter=", size=8"), "size"),
    "a parameter that it follows from": (looping("size = 2 * pairs", *by_steps("size"), parameter=", pairs=4"), "size"),
    "an optional parameter": (looping("size = size or 8", *by_steps("size"), parameter=", size=None"), "size"),
    "a share of the rows": (looping("parts = 32", "size = max(n_rows // parts, 1)", *by_steps("size")), "size"),
}


@pytest.fixture
def profiled(toy, cache, tmp_path):
    @contextmanager
    def opened(source=SOURCE, *words):
        (toy / FILE).write_text(source)
        shutil.copy(SAMPLES / "benchmark_energy.py", toy / "benchmark/scripts")
        shutil.copy(SAMPLES / "energy_tests.py", toy / "test/transformers/test_energy.py")
        with open_lab(toy, "test", Device.CPU) as lab:
            context = StageContext(parse_request("energy", words), Workspace(tmp_path / "job"), lab, Unwatched())
            profile(context)
            yield context

    return opened


def offers(context, lab=None, **machine):
    found = context.workspace.load("profile", Profile)
    record = SearchRecord(machine=found.machine.model_copy(update=machine), shapes=found.shapes, traces=found.traces)
    return list(HostSweep().propose(lab or context.lab, Notebook(context.request, record, context.workspace)))


def added_lines(variant):
    return [line[1:].strip() for line in variant.patch.diff.splitlines() if line.startswith("+ ")]


class WithAClock:
    """Each launch takes 10 µs."""

    def __init__(self, lab):
        self._lab = lab

    def __getattr__(self, name):
        return getattr(self._lab, name)

    def run(self, experiment):
        result = self._lab.run(experiment)
        if not isinstance(experiment, Sweep) or not experiment.rounds:
            return result
        return SweepReadings(plans=[{n: self._timed(its) for n, its in plan.items()} for plan in result.plans])

    def _timed(self, reading):
        return reading.model_copy(update={"forward_us": [10.0 * reading.launch_count] * 5, "backward_us": [20.0] * 5})


def test_a_job_names_the_thin_products_and_widens_them_within_the_memory_allowed(profiled, few_cases):
    with profiled() as context:
        search(context, [HostSweep()])
    verdict = (context.workspace.root / "profile.md").read_text().splitlines()[0]
    assert "64 thin products of 8 rows each read the whole of weight again" in verdict
    assert "Another 64 each go over the whole of a result" in verdict
    ranking = Ranking(context.request, context.workspace.load("comparison", SearchRecord))
    work = ranking.search_record.traces.of(ranking.search_record.shapes.headline).work
    assert work[Pass.FORWARD].operations == 3 * 2 * 512 * 1024 * 16384
    assert added_lines(ranking.winner)[0] == 'if infer_device_arch() == "hopper":'
    assert added_lines(ranking.winner)[-1] == "step = max(step, (step + hidden // 11) // 32 * 32)"
    assert all(0.04 < memory_saving(each).worse_by <= 0.05 for each in ranking.winner.measurements)


@pytest.mark.parametrize("way", WAYS)
def test_the_size_is_found_however_the_source_holds_it(profiled, way):
    source, name = WAYS[way]
    assert [each.name for each in likely_sizes(Project({FILE: source}, {}))] == [name]
    with profiled(source) as context:
        (variant,) = offers(context)
    assert added_lines(variant)[-1 - 2 * (way in list(WAYS)[:2])].startswith(f"{name} = max({name}, ")
    assert ("size == 8 and" in variant.patch.diff) == (way in ("a parameter", "an optional parameter"))
    assert ("A call with another" in variant.hypothesis) == ("parameter" in way)
    assert ("pairs == 4 and" in variant.patch.diff) == (way == "a parameter that it follows from")


@pytest.mark.parametrize(
    ("parameter", "value", "conditions"),
    [
        ("size", 8, None),
        ("size=None", 8, None),
        ("size=8", 16, None),
        ("size=8", 8, ["size == 8"]),
        ("size=ROWS", 8, ["size == ROWS"]),
    ],
)
def test_a_size_that_the_caller_names_is_the_callers(parameter, value, conditions):
    project = Project({FILE: looping(*by_steps("size"), parameter=f", {parameter}")}, {})
    knob = Knob(likely_sizes(project)[0], {None: Chosen(value=value, sizes={})})
    assert left_to_the_op(knob, project) == conditions


def test_a_bold_size_passes_tests_that_count_the_chunks_of_a_tiny_call(profiled):
    with profiled(SOURCE, "memory=+100%") as context:
        (variant,) = offers(context)
        gate = run_gate(context.lab, "energy", variant.patch)
    assert (gate.passed, gate.broken) == (3, {})
    assert added_lines(variant)[0] == 'if hidden > 128 and infer_device_arch() == "hopper":'


def test_a_bare_step_is_told_from_an_equal_number_that_means_something_else():
    source = looping(*by_steps(8), "    x[start : start + 8].clamp_(-8, 8)")
    (choice,) = likely_sizes(project := Project({FILE: source}, {}))
    assert "x[start : start + chunk_size].clamp_(-8, 8)" in with_code(project, {choice: ""})[FILE]


@pytest.mark.parametrize(
    ("turns", "verdict"),
    [("(n_rows + step - 1) // step", Rightness.RIGHT), ("max(n_rows // step, 1)", Rightness.WRONG)],
)
def test_a_chunk_larger_than_the_usual_cases_is_verified_past_its_end(profiled, few_cases, turns, verdict):
    with profiled() as context:
        old = "step = 8\n        turns = (n_rows + step - 1) // step"
        found = verdict_on(
            context.lab, edit(context.lab, old, f"step = 512\n        turns = {turns}", "energy"), "energy"
        )
    assert found.verdict is verdict, found.reason


def test_a_size_that_changes_only_for_wide_rows_is_verified_on_those(profiled, few_cases):
    with profiled(SOURCE.replace("step = 8", "step = 64")) as context:
        old = "step = 64\n        turns = (n_rows + step - 1) // step"
        new = "step = max(64, hidden // 4)\n        turns = (n_rows + step - 1) // step - (n_rows > step > 200)"
        assert verdict_on(context.lab, edit(context.lab, old, new, "energy"), "energy").verdict is Rightness.WRONG


def test_a_size_that_memory_keeps_as_it_is_comes_with_the_price(profiled):
    with profiled(SOURCE.replace("step = 8", "step = 256")) as context:
        search(context, [HostSweep()])
    assert "more memory, and 5% is allowed" in (context.workspace.root / "comparison.md").read_text()


def test_a_bound_that_changes_the_work_is_left_alone(profiled):
    skipping = looping("stride = 16", "for start in range(0, n_rows, stride):", "    rows = slice(start, start + 8)")
    with profiled(skipping) as context:
        assert offers(context) == []


def test_a_second_variant_shows_what_more_memory_buys_unless_the_job_names_its_own_limit(profiled):
    with profiled() as context:
        within, dearer = offers(context, WithAClock(context.lab), simulated=False)
    with profiled(SOURCE, "memory=+25%") as context:
        (allowed,) = offers(context, WithAClock(context.lab), simulated=False)
    assert dearer.patch == allowed.patch != within.patch


def test_for_the_goal_of_memory_chunks_get_smaller(profiled):
    with profiled(SOURCE.replace("step = 8", "step = 256"), "goal=memory") as context:
        lab = WithAClock(context.lab)
        lab._timed = lambda reading: reading.model_copy(update={"forward_us": [50.0] * 5, "backward_us": [20.0] * 5})
        (variant,) = offers(context, lab, simulated=False)
    assert added_lines(variant)[0].startswith("if hidden > 128 and ")
    assert added_lines(variant)[-1] == "step = max(step // 8, 1)"


def test_a_loop_that_holds_its_products_too_long_is_made_lean_for_larger_chunks(profiled):
    wasteful = SOURCE.replace("            del scores\n", "").replace(
        ".t()\n", ".t()\n            scores = scores * 1.0\n"
    )
    with profiled(wasteful) as context:
        (variant,) = offers(context)
    assert added_lines(variant)[-3:] == [
        "step = max(step, (step + hidden // 11) // 32 * 32)",
        "scores *= 1.0",
        "del scores",
    ]


@pytest.mark.parametrize(
    "lines",
    [
        ["part = x[i]", "part = part * 2"],
        ["part = x[i].to(dtype)", "part = part * 2"],
        ["part = torch.mm(x, x, out=x)", "part = part * 2"],
        ["part = x @ x", "kept = part[0]", "part = part * 2"],
        ["part = x @ x", "part = part * scale", "scale.sum()"],
        ["total = part", "part = x @ x", "part = part * 2"],
    ],
)
def test_what_may_be_another_tensors_memory_or_a_tensors_factor_is_not_scaled_in_place(lines):
    source = "def op(x, dtype, scale):\n    for i in range(4):\n" + "".join(f"        {line}\n" for line in lines)
    lean = leaner(Project({FILE: source}, {}))
    assert "*=" not in (lean.sources[FILE] if lean else "")
