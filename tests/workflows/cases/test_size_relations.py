"""Resizing a call, from what all recorded calls have in common."""

from liger_perf_workflows.cases.case import Case, TensorSpec
from liger_perf_workflows.cases.size_relations import learn_ties


def floats(*shape):
    return TensorSpec(shape=shape, dtype="float32")


def labels(count, largest):
    return TensorSpec(shape=(count,), dtype="int64", quantiles=(-100, 0, largest))


def resized(calls, row_axis=0, **sizes):
    """The first call's arguments."""
    cases = [Case(op="Op", args=args, origin="test", row_axis=row_axis) for args in calls]
    ties = learn_ties(cases[0].outline, [case.outline for case in cases])
    return cases[0].model_copy(update={"ties": ties}).resized(**sizes).args


def shapes(args):
    return [getattr(arg, "shape", arg) for arg in args]


def test_a_square_call_is_told_apart_by_the_others():
    calls = [(floats(rows, width), floats(width), floats(rows)) for rows, width in [(8, 8), (4, 8), (16, 32)]]
    assert shapes(resized(calls, rows=5, width=7)) == [(5, 7), (7,), (5,)]


def test_a_size_that_is_equal_by_chance_stays():
    calls = [(floats(rows, 16), floats(vocabulary, 16)) for rows, vocabulary in [(8, 8), (4, 100), (2, 50)]]
    assert shapes(resized(calls, rows=5, width=7)) == [(5, 7), (8, 7)]


def test_halves_products_and_integer_arguments_follow():
    calls = [
        (floats(rows, heads, width), floats(rows, width // 2), floats(heads * width, 3), width, 1)
        for rows, heads, width in [(5, 2, 8), (7, 4, 16), (9, 2, 32)]
    ]
    assert shapes(resized(calls, width=12)) == [(5, 2, 12), (5, 6), (24, 3), 12, 1]


def test_a_third_and_a_quarter_of_the_width_follow():
    calls = [(floats(5, width), floats(5, width // 3), floats(5, width // 4)) for width in (12, 24, 492)]
    assert shapes(resized(calls, width=12288)) == [(5, 12288), (5, 4096), (5, 3072)]


def test_two_axes_that_always_agree_are_one_size():
    calls = [(floats(2, length, length),) for length in (4, 8, 16)]
    assert shapes(resized(calls, row_axis=1, width=5)) == shapes(resized(calls, row_axis=1, rows=5)) == [(2, 5, 5)]


def test_labels_grow_with_the_width_only_where_they_index_it():
    of_width = [(floats(4, width), labels(4, width - 1)) for width in (10, 20)]
    assert resized(of_width, width=100)[1].quantiles == (-100, 0, 90)
    of_another_size = [(floats(4, width), labels(4, 7)) for width in (16, 4, 64)]
    assert resized(of_another_size, width=100)[1].quantiles == (-100, 0, 7)
    assert resized(of_another_size, width=4)[1].quantiles[-1] < 4
