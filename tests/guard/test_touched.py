import pytest

from liger_perf_workflows.guard.touched import touched_kernels

OP = "class Op(torch.autograd.Function): pass\n"
FILES = {
    "ops/__init__.py": "from liger_kernel.ops.first import Op as Op\nfrom liger_kernel.ops.second import other\n",
    "ops/utils.py": '"""Helpers."""\nSIZE = 1\n',
    "ops/first.py": f"from liger_kernel.ops.utils import SIZE\n{OP}",
    "ops/second.py": f"from . import deep\n{OP}",
    # Imported for its effect alone, so what it imports in turn is not run by the kernel.
    "ops/deep.py": "def late():\n    import liger_kernel.utils\n",
    "ops/third.py": f'from liger_kernel.ops import other\ndispatch(\n"inner", 1)\n{OP}',
    "ops/backends/_triton/inner.py": '@register_op(\n"inner",\n impl_name="nvidia-triton")\ndef inner(): pass\n',
    "utils.py": "from liger_kernel.ops.first import Op\n",
    "transformers/layer.py": "from liger_kernel.ops import Op\n",
}
BASE = {f"src/liger_kernel/{path}": text for path, text in FILES.items()}


def with_more(path, text):
    return BASE | {f"src/liger_kernel/{path}": FILES.get(path, "") + text}


@pytest.mark.parametrize(
    "path, text, kernels",
    [
        ("ops/first.py", "x = 1", ["first"]),
        ("ops/utils.py", "x = 1", ["first"]),
        ("ops/utils.py", "def (", ["first"]),
        ("utils.py", "x = 1", ["second", "third"]),
        ("ops/backends/_triton/inner.py", "x = 1", ["third"]),
        ("ops/backends/_triton/first.py", "x = 1", ["first"]),
        ("ops/fourth.py", OP, ["fourth"]),
        ("ops/__init__.py", "from liger_kernel.ops.fourth import More", []),
        ("transformers/layer.py", "x = 1", []),
        ("ops/utils.py", "\n# A comment.", []),
    ],
)
def test_a_change_reaches_the_kernels_that_run_it(path, text, kernels):
    assert list(touched_kernels(BASE, with_more(path, text))) == kernels


def test_comments_count_when_asked():
    assert touched_kernels(BASE, with_more("ops/utils.py", "# A comment."), comments_count=True) == {"first": "changed"}


@pytest.mark.parametrize("op", ["class Op(\n    torch.autograd.Function,\n): pass", "class Op(Base): pass", ""])
def test_a_kernel_whose_file_stays_is_not_removed(op):
    assert touched_kernels(BASE, BASE | {"src/liger_kernel/ops/first.py": op})["first"] == "changed"


def test_a_new_kernel_is_found_however_its_class_is_laid_out():
    head = with_more("ops/fourth.py", "class Op(\n    torch.autograd.Function,\n    Mixin,\n): pass")
    assert touched_kernels(BASE, head) == {"fourth": "new"}
