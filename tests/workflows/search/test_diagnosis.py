from types import SimpleNamespace

import pytest

from liger_perf_workflows.cases.case import Case, TensorSpec
from liger_perf_workflows.judging.calls.timed_shapes import Shapes
from liger_perf_workflows.lab.readings import CaseTrace, HostWork, Product, Reading, Traces
from liger_perf_workflows.request import Pass
from liger_perf_workflows.search.diagnosis import findings

VOCABULARY = 32000


def problems(shapes, sides, reads):
    case = Case(op="Op", args=tuple(TensorSpec(shape=each, dtype="float32") for each in shapes), origin="script")
    product = Product(in_pass=Pass.FORWARD, sides=sides, count=8, operations=1, bytes_moved=1, reads=reads)
    trace = CaseTrace(case=case, reading=Reading(peak_bytes=1, host_work=HostWork(products=[product])), work={})
    profile = SimpleNamespace(traces=Traces(cases=[trace], ceilings=None), shapes=Shapes(regime=[case], others=[]))
    return [each.problem.partition(" each")[0] for each in findings(profile, Pass.FULL)]


@pytest.mark.parametrize(
    ("rows", "sides", "found"),
    [
        (8192, (256, 128, VOCABULARY), ["in forward, 8 thin products of 256 rows"]),
        (8192, (VOCABULARY, 128, 256), ["in forward, 8 thin products of 256 rows"]),
        (8192, (1024, 128, VOCABULARY), []),
        (256, (256, 128, VOCABULARY), []),
    ],
    ids=["thin", "transposed", "only the hidden size is small", "a chunk has all the rows"],
)
def test_a_product_is_thin_by_the_side_that_chunks_cut(rows, sides, found):
    assert problems([(rows, 128), (VOCABULARY, 128)], sides, reads=1) == found


def test_a_product_of_two_whole_arguments_has_no_chunks_to_widen():
    assert problems([(8192, 4096), (16, 4096)], (8192, 4096, 16), reads=0) == []
