import pytest

from fixtures.made_up import MACHINE
from liger_perf_workflows.cases.case import Case, Casebook, ScriptCases, TensorSpec
from liger_perf_workflows.cases.size_relations import learn_ties
from liger_perf_workflows.cases.twist import Twist
from liger_perf_workflows.coverage.places import Place
from liger_perf_workflows.judging.calls.sizing import Sizing
from liger_perf_workflows.judging.calls.timed_shapes import choose_shapes
from liger_perf_workflows.judging.stress.plan import Plan
from liger_perf_workflows.judging.stress.recipes import from_recipe, recipe
from liger_perf_workflows.judging.stress.thresholds import thresholds
from liger_perf_workflows.options.kernel_requests import SearchRequest
from liger_perf_workflows.patch import FileChange, Patch
from liger_perf_workflows.record import Refusal

LOGITS = TensorSpec(shape=(2048, 4096), dtype="bfloat16", requires_grad=True, quantiles=(-2, -1, 0, 1, 2))
LABELS = TensorSpec(shape=(2048,), dtype="int64", quantiles=(0, 2000, 4095))
CALL = Case(op="Loss", args=(LOGITS, LABELS, -100, 1e-6, 0.5, 0.0), origin="script", source="abc123", row_axis=0)
CASEBOOK = Casebook(script=ScriptCases(own=[CALL]), tests=[])


def patch(after, before=""):
    return Patch(files={"k.py": FileChange(before=before, after=after)})


def planned(source="pass\n", machine=MACHINE):
    return Plan([], choose_shapes(CASEBOOK, SearchRequest(kernel="k")), CASEBOOK, machine, patch(source)).cases


def test_a_gpu_gets_every_twist_with_the_huge_case_last():
    cases = planned()
    # These need a second input of floats, a test's call, defaults or a comparison in the edit.
    lacking = {Twist.FROZEN, Twist.TRAINED, Twist.IN_FP32, Twist.ONE_OUTPUT, Twist.DEFAULTS, Twist.AROUND, Twist.SIZE}
    lacking |= {Twist.MASKED_START, Twist.WORD}
    assert {twist for twist in Twist if not any(case.has(twist) for case in cases)} == lacking
    assert cases[-1].is_huge and cases[-1].main.elements > 2**31
    assert max(case.rows for case in cases[:-1]) > 65535
    assert {128, 129, 2048, 2049, 4096, 4097} <= {case.width for case in cases}


def test_the_interpreter_gets_small_cases_and_no_bfloat16():
    cases = planned(machine=MACHINE.model_copy(update={"simulated": True}))
    assert {case.main.dtype for case in cases} == {"float32", "float16"}
    assert max(case.rows for case in cases) < 50


def test_a_long_vector_is_cut_for_the_interpreter_though_no_test_can_stand_in():
    vector = Case(op="Op", args=(TensorSpec(shape=(2**25,), dtype="float32"),), origin="script")
    sizing = Sizing(
        MACHINE.model_copy(update={"simulated": True}), Casebook(script=ScriptCases(own=[vector]), tests=[])
    )
    assert sizing.runnable(vector).main.shape == (2**16,)


def planned_for(*shapes, tests=(), **spec):
    def call(its):
        return Case(
            op="Op", args=tuple(TensorSpec(shape=each, dtype="bfloat16", **spec) for each in its), origin="script"
        )

    casebook = Casebook(script=ScriptCases(own=[call(shapes)]), tests=list(map(call, tests)))
    return Plan([], choose_shapes(casebook, SearchRequest(kernel="k")), casebook, MACHINE, patch("pass\n")).cases


def test_rows_are_cut_beside_a_large_weight_and_a_tests_small_one_gets_the_many_rows():
    cases = planned_for((8192, 4096), (131072, 4096), tests=[[(6, 16), (50, 16)]])
    rows = {size: {case.rows for case in cases if case.args[1].shape[0] == size} for size in (131072, 50)}
    assert (cases[0].rows, max(rows[131072]) <= 2048, max(rows[50])) == (1024, True, 70001)


def test_a_tests_call_that_would_take_a_chunk_for_each_row_gets_fewer_rows():
    cases = planned_for((8192, 4096), (131072, 4096), tests=[[(1, 2), (32769, 2)]])
    assert {case.rows for case in cases if case.width == 2 and case.has(Twist.TINY)} == {130}


def test_a_call_under_torch_compile_has_few_rows_only_beside_a_weight():
    def compiled_rows(*shapes):
        return [case.rows for case in planned_for(*shapes) if case.is_compiled]

    assert compiled_rows((8192, 1024), (151936, 1024)) == [6]
    assert compiled_rows((8192, 1024), (1024,)) == [8192]


def test_rows_are_cut_until_attention_scores_fit():
    cases = planned_for(*[(2, 16, 8192, 128)] * 3)
    assert cases[0].rows == 2048 and max(32 * case.rows**2 for case in cases) <= 2**28


def test_each_input_is_frozen_in_turn_and_gets_fp32_beside_16_bits():
    cases = planned_for((64, 32), (32,), (32,), tests=[[(6, 16), (16,), (16,)]], requires_grad=True)
    trained = {tuple(spec.requires_grad for spec in case.tensors) for case in cases}
    assert trained == {(True, True, True), (False, True, True), (True, False, True), (True, True, False), (False,) * 3}
    in_fp32 = {tuple(spec.dtype == "float32" for spec in case.tensors) for case in cases}
    assert {(True, False, False), (False, True, False), (False, False, True), (False, True, True)} < in_fp32
    assert {len(case.main.shape) for case in cases} == {1, 2, 3, 4} and any(case.rows == 0 for case in cases)


def test_an_argument_that_no_test_sets_is_tried_with_the_sources_words_and_a_size():
    call = CALL.model_copy(update={"args": (*CALL.args, None), "origin": "test", "source": "def456"})
    casebook = Casebook(script=ScriptCases(own=[CALL]), tests=[call])
    source = 'lean = mode not in (None, "default") or mode == "Not a mode!"\n'
    plan = Plan([], choose_shapes(casebook, SearchRequest(kernel="k")), casebook, MACHINE, patch(source))
    gap = Place(path="k.py", is_removed=False, span=(1, 0, 1, 4), owner="", in_kernel=False)
    worded = [case for case in plan.spares([gap]) if case.has(Twist.WORD)]
    assert [case.args[-1] for case in worded] == ["default", "default", 16, 16]
    assert [case.main.requires_grad for case in worded] == [True, False, True, False]
    assert [from_recipe(recipe(case), casebook).args for case in worded] == [case.args for case in worded]


def test_both_sides_of_a_threshold_are_tried_on_both_axes():
    cases = planned("fast = n_cols > 3000 and n_rows >= 15 * programs\n")
    assert {2999, 3000, 3001} <= {case.width for case in cases}
    assert {1979, 1980, 1981} <= {case.rows for case in cases}


def test_a_threshold_on_the_vocabulary_is_passed_with_each_value_of_each_flag():
    def call(rows, width, vocabulary, reduction):
        tensors = (TensorSpec(shape=(each, width), dtype="bfloat16", requires_grad=True) for each in (rows, vocabulary))
        made = Case(op="Loss", args=(*tensors, reduction), origin="a test")
        return made.model_copy(update={"ties": learn_ties(made.outline, [made.outline])})

    tests = [call(8, 32, 64, reduction) for reduction in ("mean", "sum", "none")]
    casebook = Casebook(script=ScriptCases(own=[call(2048, 4096, 128256, "mean")]), tests=tests)
    shapes, edit = choose_shapes(casebook, SearchRequest(kernel="k")), patch("if 16384 < V <= 262144: pass\n")
    tried = {(each.args[1].shape[0], each.args[2]) for each in Plan([], shapes, casebook, MACHINE, edit).cases}
    assert {reduction for size, reduction in tried if size == 16385} == {"mean", "sum", "none"}
    assert {16384, 262144, 262145} <= {size for size, _ in tried}


def test_a_threshold_far_beyond_the_widest_shape_is_tried_if_the_patch_brings_it():
    def widest(before):
        shapes, wide = choose_shapes(CASEBOOK, SearchRequest(kernel="k")), patch("wide = n_cols > 16384\n", before)
        return max(case.width for case in Plan([], shapes, CASEBOOK, MACHINE, wide).cases)

    assert widest("") == 16385 and widest("wide = 16384 < n_cols\n") < 8192


def test_values_far_below_zero_meet_padding_and_float_arguments_change():
    by_twist = {case.twists[0]: case for case in planned() if case.twists}
    negative = by_twist[Twist.NEGATIVE]
    assert (max(negative.main.quantiles), negative.width % 2, negative.main.dtype) == (-110, 1, "float32")
    assert by_twist[Twist.OTHER_NUMBERS].args[2:] == (-100, 0.01, 0.35, 0.0)


def test_thresholds_on_edited_lines_come_first():
    old = "MOST = 512 if xpu else 2**14\nblock = min(MOST, n)\n"
    assert thresholds(patch(f"{old}wide = n in (1 << 15, 9, 3)\nsilly = n > 9**9**9**9\n", old), 132) == [
        9,
        32768,
        512,
        16384,
    ]


def test_hidden_shapes_change_with_the_diff_and_with_nothing_else():
    def hidden(source):
        return [case.label for case in planned(source) if case.origin == "drawn at random"]

    assert hidden("a = 1\n") == hidden("a = 1\n") != hidden("a = 2\n")


def test_each_case_can_be_made_again_from_its_name():
    for case in planned():
        assert from_recipe(f"`{recipe(case)}`.", CASEBOOK).args == case.args


@pytest.mark.parametrize(
    "name", ["8x8", "abc123:0x8:float32", "abc123:8x8:int8", "abc123:8x8:float32:odd", "fff000:8x8:float32"]
)
def test_a_name_that_is_no_case_is_refused(name):
    with pytest.raises(Refusal, match=r"names no case|was recorded here"):
        from_recipe(name, CASEBOOK)
