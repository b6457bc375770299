"""What is made of the judge's evidence and of timings, where only a GPU could bring them about."""

import pytest

from fixtures.made_up import Job, MadeUpLab, case, reading
from liger_perf_workflows.cases.twist import Twist
from liger_perf_workflows.judging.calls.timed_shapes import Shapes
from liger_perf_workflows.judging.speed.plausibility import implausibility
from liger_perf_workflows.judging.verification import Rightness, objection, verify, weigh
from liger_perf_workflows.lab.experiments import CaseCheck, Cause, Evidence
from liger_perf_workflows.lab.machine import Ceilings
from liger_perf_workflows.lab.readings import CaseTrace, Measurement, Measurements, Traces, Traffic
from liger_perf_workflows.liger.dependents import dependents
from liger_perf_workflows.liger.importers import names_imported_from
from liger_perf_workflows.liger.paths import Folder, kernel_file
from liger_perf_workflows.optimize.profile import trace_original
from liger_perf_workflows.patch import FileChange, Patch
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import Pass
from liger_perf_workflows.source.op_files import Project

STRAYS = {"forward": 0.8, "strays": True}


class BreaksOnOneRow(MadeUpLab):
    def _Verify(self, experiment):
        checks = []
        for each in experiment.cases:
            checks.append(CaseCheck(case=each, original_failure="illegal memory access" * (each.rows == 1)))
            if each.rows == 1:
                break
        return Evidence(cases=checks)


def test_a_case_that_breaks_the_gpu_for_the_original_costs_no_other_case():
    verification = verify(BreaksOnOneRow(), "gain", Patch(files={}), [case(2, 8), case(1, 8), case(3, 8)])
    assert (verification.verdict, verification.cases) == (Rightness.RIGHT, 2)
    assert verification.original_failures == ["1×8 bfloat16 (script): illegal memory access"]


def test_the_noise_of_a_gradient_that_ones_cancel_is_not_called_the_originals_failure():
    ones = case(2, 8).model_copy(update={"twists": (Twist.UNIT_UPSTREAM,)})
    found = [weigh([CaseCheck(case=each, partial_failure="off by 1")]).original_failures for each in (ones, case(2, 8))]
    assert found == [[], ["2×8 bfloat16 (script): off by 1"]]


class BreaksWhenWide(MadeUpLab):
    def _Trace(self, experiment):
        if wide := next((each for each in experiment.cases if each.width > 64), None):
            return Traces(cases=[], ceilings=None, failures={wide.label: "illegal memory access"}, fatal=wide)
        return super()._Trace(experiment)


def test_a_shape_that_breaks_the_gpu_is_left_out_of_a_profile_unless_it_is_the_one_asked_for():
    given = Shapes(regime=[case(2, 8)], others=[case(2, 128), case(2, 16), case(2, 256)])
    shapes, traces = trace_original(BreaksWhenWide(), "gain", given)
    assert shapes.every == [each.case for each in traces.cases] == [case(2, 8), case(2, 16)]
    assert list(traces.failures) == ["2×128 bfloat16", "2×256 bfloat16"]
    with pytest.raises(Refusal, match=r"can't run 2×128 bfloat16\. illegal memory access"):
        trace_original(BreaksWhenWide(), "gain", Shapes(regime=[case(2, 8), case(2, 128)], others=[]))


@pytest.mark.parametrize(("failed", "verdict"), [(3, Rightness.RIGHT), (4, Rightness.UNKNOWN)])
def test_nothing_is_right_on_the_few_cases_that_a_failing_original_leaves(failed, verdict):
    own = [CaseCheck(case=case(1, 8), original_failure="no such operation")] * failed + [CaseCheck(case=case(2, 8))]
    others = [CaseCheck(case=case(2, 8).model_copy(update={"op": "AnotherFunction"}))] * 8
    assert weigh(own + others).verdict is verdict


@pytest.mark.parametrize(
    ("original", "variant", "beside_itself", "said"),
    [
        (1, 0.7, [], ""),
        (1, 0.3, [], "Too fast to be true"),
        (2, 1, [1, 1, 1], "Not to be trusted"),
        # It is as slow in some processes that hold no variant.
        (2, 2, [1, 1.9], ""),
    ],
)
def test_a_timing_that_cannot_be_true_is_flagged(original, variant, beside_itself, said):
    controls = iter(beside_itself)

    class Moody(MadeUpLab):
        def _Measure(self, experiment):
            assert not experiment.patch.files
            its = reading(*[next(controls)] * 2)
            return Measurements(cases=[Measurement(case=trace.case, original=its, control=its, variant=its)])

    # Alone the original takes 200 µs, and what must move takes about 100.
    work = dict.fromkeys(
        (Pass.FORWARD, Pass.BACKWARD), Traffic(bytes_moved=0, operations=0, unavoidable_bytes=225 * 10**6)
    )
    trace = CaseTrace(case=case(8, 8), reading=reading(), work=work)
    traces = Traces(cases=[trace], ceilings=Ceilings(bytes_per_us=3e6, operations_per_us=1))
    beside = reading(original, original)
    measured = Measurement(case=trace.case, original=beside, control=beside, variant=reading(variant, variant))
    assert implausibility(Moody(), "gain", [measured], traces).partition(":")[0] == said


def test_a_fault_that_compute_sanitizer_finds_opens_nothing(tmp_path, said):
    outcome = Job(tmp_path).search(STRAYS).finalize()
    assert outcome.pull_requests == []
    said(outcome.message)


def test_a_fault_that_the_original_shares_is_reported_and_not_ticked(tmp_path, said):
    job = Job(tmp_path).search(STRAYS)
    job.lab.original_strays = True
    outcome = job.finalize()
    said(outcome.message)
    assert "compute-sanitizer" not in outcome.pull_requests[0].body


def test_the_kernels_that_run_an_edit_are_found_in_liger(liger):
    def reached(kernel, old):
        source = (liger / kernel_file(kernel)).read_text()
        assert old in source
        change = FileChange(before=source, after=source.replace(old, f"{old[:-1]}, 1)"))
        return dependents(Folder(liger), kernel, Patch(files={kernel_file(kernel): change}))

    assert reached("sparsemax", "tl.program_id(0)") == ["multi_token_attention"]
    assert "fused_linear_cross_entropy" in reached("cross_entropy", "tl.program_id(0)")
    assert reached("cross_entropy", "ctx.save_for_backward(_input.detach())") == []
    assert reached("rms_norm", "tl.program_id(0)") == []
    assert "_softmax_forward" in names_imported_from(Folder(liger), [kernel_file("softmax")])


def test_a_kernel_that_only_a_test_launches_keeps_its_parameters(liger):
    source = (liger / (path := kernel_file("sparsemax"))).read_text()
    patch = Patch(files={path: FileChange(before=source, after=source.replace("    sorted_x_stride_row,\n", "", 1))})
    expected = "It changes the parameters of `_sparsemax_forward_kernel`, which other code relies on."
    assert objection(Folder(liger), "sparsemax", patch) == expected
    assert Project.of("sparsemax", Folder(liger)).objection_to(patch.sources) == expected


def test_imports_are_found_however_they_are_written(tmp_path):
    importers = {
        "src/liger_kernel/ops/other.py": "from .sample import (_relative as renamed,)",
        "src/liger_kernel/ops/backends/sample_too.py": "from .sample import _of_another_file",
        "src/liger_kernel/newer.py": "from liger_kernel.ops.sample import _unreadable ?",
        "test/transformers/test_it.py": "def test():\n    from liger_kernel.ops.sample import _in_a_test",
        "benchmark/scripts/benchmark_it.py": "from liger_kernel.ops.sample import _in_a_script",
        "test/test_alias.py": "import liger_kernel.ops.sample as its\nits._by_alias.cache_clear()\nother._no",
        "test/test_full.py": "import liger_kernel.ops.sample\nliger_kernel.ops.sample._in_full()",
        "test/test_module.py": "from liger_kernel.ops import sample\nsample._by_module",
        "test/test_tight.py": "from .....far import x\nfrom liger_kernel.ops.sample \\\n  import(_tight)",
        "test/test_latin.py": "# sample, déjà",
        "test/test_deep.py": "sample" + " + 1" * 5000,
    }
    for path, text in importers.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text, "latin-1")
    found = names_imported_from(Folder(tmp_path), [kernel_file("sample")])
    assert found == {"_relative", "_in_a_test", "_in_a_script", "_by_alias", "_in_full", "_by_module", "_tight"}


def test_what_only_a_dry_run_lacks_is_no_finding_about_the_original():
    check = CaseCheck(case=case(2, 8), original_failure="No such operator on a CPU", cause=Cause.NOT_INTERPRETED)
    assert weigh([check]).original_failures == []
