"""All the files of a new kernel but the op's own: its module, functional form, exports, tests and benchmark script."""

import ast
import math
import re
from dataclasses import dataclass
from functools import cache, cached_property
from textwrap import indent

from jinja2 import Environment, PackageLoader, StrictUndefined

from liger_perf_workflows.cases.definition import PytorchVersion
from liger_perf_workflows.cases.module_op import ModuleOp, Operand
from liger_perf_workflows.create.request import USUAL_WIDTH, CreateRequest
from liger_perf_workflows.liger import edits
from liger_perf_workflows.liger.paths import PACKAGE, PACKAGE_FOLDER, Texts, Tree, locate
from liger_perf_workflows.patch import FileChange, Patch

_OPS, _MODULES = f"{PACKAGE_FOLDER}/ops/__init__.py", f"{PACKAGE_FOLDER}/transformers/__init__.py"
_FUNCTIONAL, _README = f"{PACKAGE_FOLDER}/transformers/functional.py", "README.md"
_MODELS = "benchmark/scripts/benchmark_model_configs.py"
_TIMED_ROWS = (1024, 2048, 4096, 8192)
# An example that is wider was made to fill a GPU, and is no model's width.
_WIDEST_TIMED = 2**15


def files_of(kernel: str) -> list[str]:
    """The new ones first."""
    usual = locate(kernel, Texts({}))
    return [
        usual.main,
        f"{PACKAGE_FOLDER}/transformers/{kernel}.py",
        usual.tests,
        usual.script,
        _OPS,
        _MODULES,
        _FUNCTIONAL,
        _README,
    ]


@dataclass(frozen=True)
class Contribution:
    request: CreateRequest
    op: ModuleOp

    @property
    def kernel(self) -> str:
        return self.request.kernel

    @property
    def title(self) -> str:
        return "".join(word[:1].upper() + word[1:] for word in self.kernel.split("_"))

    @property
    def function(self) -> str:
        return f"Liger{self.title}Function"

    @property
    def definition(self) -> PytorchVersion:
        names = ", ".join(self.op.argument_names)
        return PytorchVersion(
            functions={self.function: f"lambda {names}: _as_a_function({names})"}, source=self._render("definition")
        )

    @cached_property
    def timed_shapes(self) -> list[tuple[int, ...]]:
        """A model's rows, as far as the op's axes allow."""
        example, widths = self.op.example_shape, {each[-1] for each in self.op.test_shapes}
        width = self.request.width or (example[-1] if example[-1] <= _WIDEST_TIMED or len(widths) == 1 else USUAL_WIDTH)
        if self.op.takes_any_axes or len(example) == 2:
            # An op on each head has many narrow rows for each token. A few of them would time only its launches.
            heads = max(min(math.prod(example[:-1]) // _TIMED_ROWS[-1], USUAL_WIDTH // width), 1)
            return [(heads * rows, width) for rows in _TIMED_ROWS]
        return list(dict.fromkeys((max(math.ceil(example[0] / each), 1), *example[1:-1], width) for each in (4, 2, 1)))

    @property
    def tested_settings(self) -> str:
        """An epsilon has to be large for a test to see it."""
        usual = self.op.free_in_constructor
        other = {name: 0.5 * its if abs(its) > 1e-2 or not its else 0.1 for name, its in usual.items()}
        return re.sub(r"\binf\b", 'float("inf")', repr([usual, other]))

    def patch(self, tree: Tree, op_source: str) -> Patch:
        takes_any_width = len({each[-1] for each in self.op.test_shapes}) > 1
        follows_models = takes_any_width and self.timed_shapes[0][1:] == (USUAL_WIDTH,) and bool(tree.files(_MODELS))
        texts = [op_source, *(self._render(each, follows_models) for each in ("module", "tests", "script"))]
        files = {
            path: FileChange(before=None, after=text) for path, text in zip(files_of(self.kernel), texts, strict=False)
        }
        changes = {_OPS: lambda old: self._exported_op(old, op_source), _MODULES: self._exported_module}
        for path, change in (changes | {_FUNCTIONAL: self._functional, _README: self._listed}).items():
            before = tree.read(path) if tree.files(path) else None
            if (after := change(before or "")) != (before or ""):
                files[path] = FileChange(before=before, after=after)
        return Patch(files=files)

    def maker(self, tensor: Operand, dtype: str) -> str:
        """The call that makes valid values of it."""
        if tensor.is_float:
            random = f"torch.rand{'n' * (not tensor.is_a_share)}({tensor.shape}, device=device)"
            return f"{f'(0.1 + 0.8 * {random})' if tensor.is_a_share else random}.to({dtype})"
        is_a_label = tensor.shape in ("shape[:-1]", "(*shape[:-1], 1)") and tensor.dtype == "int64"
        return (
            f"torch.randint({'shape[-1]' if is_a_label else 2}, {tensor.shape}, device=device).to(torch.{tensor.dtype})"
        )

    def _exported_op(self, source: str, op_source: str) -> str:
        defined = {each.name for each in ast.parse(op_source).body if isinstance(each, ast.FunctionDef | ast.ClassDef)}
        names = [
            each for each in (self.function, f"{self.kernel}_backward", f"{self.kernel}_forward") if each in defined
        ]
        return edits.with_imports(
            source, [f"from {PACKAGE}.ops.{self.kernel} import {each}  # noqa: F401" for each in names]
        )

    def _exported_module(self, source: str) -> str:
        imported = f"from {PACKAGE}.transformers.{self.kernel} import Liger{self.title}  # noqa: F401"
        return edits.with_entries(edits.with_imports(source, [imported]), '"Liger', [f'"Liger{self.title}"'])

    def _functional(self, source: str) -> str:
        numbers = (f"{each.name}={each.value!r}".replace("=inf", '=float("inf")') for each in self.op.numbers)
        parameters = ", ".join([*(each.name for each in self.op.tensors), *numbers])
        passed = ", ".join(self.op.argument_names)
        main, axes = self.op.tensors[0].name, self.op.fixed_axes
        guard = f'    assert {main}.dim() == {axes}, "{main} must have {axes} axes"\n' * bool(axes)
        body = f"def liger_{self.kernel}({parameters}):\n{guard}    return {self.function}.apply({passed})\n"
        return f"{edits.with_imports(source, [f'from {PACKAGE}.ops import {self.function}'])}\n\n{body}"

    def _listed(self, readme: str) -> str:
        return edits.with_table_row(
            readme, "Model Kernels", [self.title, f"`{PACKAGE}.transformers.Liger{self.title}`"]
        )

    def _render(self, template: str, follows_models: bool = False) -> str:
        op = self.op
        reference = re.sub(r"(?<![.\w])Model\b", f"Torch{self.title}", op.reference)
        return (
            _templates()
            .get_template(f"{template}.py.jinja")
            .render(it=self, op=op, reference=reference, constructor=self._constructor(), follows_models=follows_models)
        )

    def _constructor(self) -> str:
        """With a check of each argument that the kernel was written for."""
        checks = "".join(f"{refusal(name, its)}\n" for name, its in self.op.fixed_in_constructor.items())
        return re.sub(
            r"(?m)^(def __init__\(.*\n)", lambda found: found[1] + indent(checks, "    "), self.op.parts.constructor
        )


def refusal(access: str, literal: str) -> str:
    differs = "is not" if literal in ("None", "True", "False") else "!="
    message = f"The kernel is written for {access.rpartition('.')[2]}={literal} only."
    return f"if {access} {differs} {literal}:\n    raise NotImplementedError({message!r})"


def _split_imports(source: str) -> tuple[str, str]:
    lines = source.split("\n")
    are_imports = [line.startswith(("import ", "from ")) and not line.endswith("(") for line in lines]
    parts = ([line for line, its in zip(lines, are_imports, strict=True) if its is wanted] for wanted in (True, False))
    imports, rest = ("\n".join(each).strip() for each in parts)
    return imports, rest


@cache
def _templates() -> Environment:
    made = Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    made.tests["is_own_attribute"] = lambda access: access.startswith("self")
    made.globals |= {"refusal": refusal, "split_imports": _split_imports}
    return made
