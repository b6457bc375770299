import pytest

from fixtures.made_up import CASEBOOK
from liger_perf_workflows.cases.case import Case, TensorSpec, growing_axis
from liger_perf_workflows.judging.calls.timed_shapes import choose_shapes
from liger_perf_workflows.options.kernel_requests import SearchRequest, Target
from liger_perf_workflows.options.parsing import parse_request
from liger_perf_workflows.record import Refusal


def chosen(**options):
    return choose_shapes(CASEBOOK, SearchRequest(kernel="gain", **options))


def sizes(cases):
    return [tuple(spec.shape for spec in case.tensors) for case in cases]


def test_by_default_the_scripts_shapes_are_the_regime_and_the_models_are_guarded():
    assert (chosen().regime, sizes(chosen().others)) == (CASEBOOK.script.own, [((2048, 8192), (8192,))])


def test_a_requested_width_applies_at_each_of_the_scripts_rows_and_the_scripts_shapes_stay_guarded():
    shapes = chosen(shape={"hidden_size": 1024})
    assert sizes(shapes.regime) == [((rows, 1024), (1024,)) for rows in (1024, 4096, 8192)]
    assert shapes.others[:3] == CASEBOOK.script.own


@pytest.mark.parametrize("width", ["hidden_size", "width"])
def test_rows_width_and_dtype_together_name_one_case(width):
    (case,) = chosen(shape=parse_request("gain", ["rows=2048", f"{width}=32768", "dtype=float32"]).shape).regime
    assert (case.label, case.args[1].shape, case.args[1].dtype) == ("2048×32768 float32", (32768,), "float32")


def test_several_widths_are_all_in_the_regime():
    shapes = choose_shapes(CASEBOOK, parse_request("gain", ["rows=64", "hidden_size=1024,", "3072"]))
    assert sizes(shapes.regime) == [((64, 1024), (1024,)), ((64, 3072), (3072,))]


def test_a_model_is_found_however_it_is_punctuated():
    assert chosen(model="Big-Model").regime == CASEBOOK.script.by_model["big_model"]


def test_a_model_is_refused_where_the_script_has_none():
    casebook = CASEBOOK.model_copy(update={"script": CASEBOOK.script.model_copy(update={"by_model": {}})})
    with pytest.raises(Refusal, match="takes no shapes from a model, so it has none for `big_model`"):
        choose_shapes(casebook, SearchRequest(kernel="gain", model="big_model"))


def test_a_targets_shape_joins_the_regime():
    shapes = chosen(target=Target(pass_="forward", below=1, unit="ms", shape={"hidden_size": 512, "seq_len": 64}))
    assert sizes(shapes.target) == sizes(shapes.regime[3:]) == [((64, 512), (512,))]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "gpt9"}, "no model `gpt9`. It has: `big_model`"),
        (
            {"shape": {"vocab_size": 9}},
            "`vocab_size` is not a size of this op's inputs. Its sizes are: `rows`, `width`, `hidden_size`",
        ),
        ({"scope": "backward", "target": Target(pass_="forward", below=1, unit="ms")}, "leaves as it is"),
        ({"shape": {"rows": 8, "seq_len": 9}}, "contradicts"),
    ],
)
def test_a_size_that_cannot_take_effect_is_refused(options, message):
    with pytest.raises(Refusal, match=message):
        chosen(**options)


def test_labels_stay_valid_when_the_vocabulary_shrinks():
    logits = TensorSpec(shape=(64, 1000), dtype="float32")
    labels = TensorSpec(shape=(64,), dtype="int64", quantiles=(-100, 0, 500, 999))
    smaller = Case(op="Loss", args=(logits, labels, -100), origin="test").resized(rows=5, width=10)
    assert (smaller.args[1].shape, smaller.args[1].quantiles, smaller.args[2]) == ((5,), (-100, 0, 5, 9), -100)


def test_a_narrow_regime_is_guarded_at_very_many_rows_too():
    assert chosen(shape={"hidden_size": 128}).others[-1].label == "131072×128 bfloat16"


def test_rows_are_the_axis_that_the_script_grows_and_not_the_longest():
    def call(batch):
        tensors = [TensorSpec(shape=shape, dtype="float32") for shape in [(batch, 4096, 512), (4096,)]]
        return Case(op="Norm", args=(*tensors, 4096), origin="script")

    case = call(16).model_copy(update={"row_axis": growing_axis([call(8), call(16)])}).resized(rows=3)
    assert (sizes([case]), case.args[2]) == ([((3, 4096, 512), (4096,))], 4096)
