"""What `bench` makes of a change by reading it."""

import pytest

from liger_perf_workflows.liger.name_graph import Package
from liger_perf_workflows.regressions.bench.scope import Scope
from liger_perf_workflows.regressions.requests import Span


def op(body):
    return f"class Op(torch.autograd.Function):\n    def forward(ctx): return {body}\n"


FILES = {
    "ops/__init__.py": "from liger_kernel.ops.first import Op\nfrom liger_kernel.ops.second import other\n",
    "ops/utils.py": '"""Helpers."""\nSIZE = 1\ndef guard(): return 1\ndef unused(): return 1\n',
    "ops/first.py": f"from liger_kernel.ops.utils import SIZE\n{op('SIZE')}",
    "ops/second.py": f"from . import utils\ndef other(): return utils.guard()\n{op('other()')}",
    "ops/third.py": "from liger_kernel.ops import other\n" + op('other(), dispatch("inner", 1)'),
    "ops/backends/_triton/inner.py": '@register_op("inner", impl_name="nvidia-triton")\ndef inner(): return 1\n',
    "ops/backends/_cute/inner.py": '@register_op("inner", impl_name="nvidia-cute")\ndef inner(): return 1\n',
    "ops/backends/_npu/__init__.py": 'register_impl(\n    ImplInfo(name="ascend", devices=("npu",))\n)\n',
    "ops/backends/_npu/ops/first.py": op("1"),
    "chunked_loss/pairs.py": "class PairsBase(torch.autograd.Function):\n    def forward(ctx): return 1\n",
    "chunked_loss/first.py": "from liger_kernel.chunked_loss.pairs import PairsBase\nclass Loss(PairsBase): pass\n",
    "transformers/layer.py": "from liger_kernel.ops import Op\ndef layer(): return Op.apply(1)\n",
}


def package(files):
    return Package({f"src/liger_kernel/{path}": text for path, text in files.items() if text is not None})


def scope(changes, named=(), **span):
    """A change is a file's new text, or a pair of what to replace in it and by what."""
    head = {path: FILES[path].replace(*its) if isinstance(its, tuple) else its for path, its in changes.items()}
    return Scope(package(FILES), package(FILES | head), Span(commits=["a", "b"], **span), list(named))


@pytest.mark.parametrize(
    "path, change, units",
    [
        ("ops/first.py", ("return SIZE", "return 2"), ["first"]),
        ("ops/first.py", "", ["first"]),
        ("ops/utils.py", ("SIZE = 1", "SIZE = 2"), ["first"]),
        ("ops/utils.py", ("guard(): return 1", "guard(): return 2"), ["second", "third"]),
        ("ops/utils.py", ("unused(): return 1", "unused(): return 2"), ["ops/utils.py"]),
        ("ops/utils.py", ('"""Helpers."""', "torch.set_default_dtype(torch.half)"), ["first", "second", "third"]),
        ("ops/utils.py", "def (", ["first", "second", "third"]),
        ("ops/utils.py", ("Helpers", "Small helpers"), []),
        ("ops/backends/_triton/inner.py", ("return 1", "return 2"), ["third"]),
        ("ops/backends/_cute/inner.py", ("return 1", "return 2"), ["ops/backends/_cute/inner.py"]),
        ("ops/backends/_npu/ops/first.py", ("return 1", "return 2"), []),
        ("chunked_loss/pairs.py", ("return 1", "return 2"), ["chunked_first"]),
        ("transformers/layer.py", ("apply(1)", "apply(2)"), ["transformers/layer.py"]),
        ("ops/__init__.py", ("first import Op", "third import Op"), ["transformers/layer.py"]),
        ("ops/__init__.py", ("import other\n", "import other\nOp.backward = None\n"), ["first"]),
    ],
)
def test_a_change_is_followed_by_the_names_that_use_it(path, change, units):
    assert [unit.name for unit in scope({path: change}).units] == units


def test_kernels_that_come_and_go():
    new = "class Op(\n    torch.autograd.Function,\n    Mixin,\n): pass"
    found = scope({"ops/fourth.py": new, "ops/third.py": None}).units
    assert [(unit.name, unit.change) for unit in found] == [("fourth", "new"), ("third", "removed")]


def test_comments_count_only_when_asked():
    remark = {"ops/first.py": ("class", "# A remark.\nclass")}
    assert not scope(remark).needs_a_runner
    assert [unit.name for unit in scope(remark, forced=True).units] == ["first"]


def test_what_nothing_here_can_run_is_named():
    found = scope({"ops/backends/_npu/ops/first.py": op("2")}, paths=["src/liger_kernel/table.json"]).out_of_reach
    assert found == {
        "src/liger_kernel/table.json": "It is no Python file of the package.",
        "src/liger_kernel/ops/backends/_npu/ops/first.py": "It is code for `npu` devices.",
    }


@pytest.mark.parametrize("pattern", ["src/liger_kernel/ops/backends/_npu", "*/_npu/*", "src/*/ops/backends/*.py"])
def test_a_listed_path_needs_no_judging(pattern):
    found = scope({"ops/backends/_npu/ops/first.py": op("2")}, exempt=[pattern])
    assert (found.out_of_reach, len(found.exempt), found.needs_a_runner) == ({}, 1, False)


def test_a_named_kernel_leaves_other_files_out_and_says_so():
    found = scope({"ops/first.py": op("2"), "transformers/layer.py": ("apply(1)", "apply(2)")}, named=["first"])
    assert [unit.name for unit in found.units] == ["first"]
    assert found.left_out == ["src/liger_kernel/transformers/layer.py"]
    assert {place.path for place in found.places} == {"src/liger_kernel/ops/first.py"}


def test_a_function_that_only_loses_a_line_still_has_to_run():
    base = package(FILES | {"transformers/patch.py": "def patch(model):\n    model.a = 1\n    model.b = 2\n"})
    head = package(FILES | {"transformers/patch.py": "def patch(model):\n    model.a = 1\n"})
    assert [place.span[0] for place in Scope(base, head, Span(commits=["a", "b"]), []).places] == [1]


def test_an_import_of_a_name_that_is_gone_is_found():
    head = scope({"ops/utils.py": ("SIZE = 1", "WIDTH = 1")}).head
    assert head.lost_since(package(FILES)) == [("src/liger_kernel/ops/first.py", "liger_kernel.ops.utils.SIZE")]
