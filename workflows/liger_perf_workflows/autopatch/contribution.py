"""Every file that a model's support adds to or changes in Liger."""

import ast
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from jinja2 import Environment, PackageLoader, StrictUndefined

from liger_perf_workflows.autopatch.trials import flags_for
from liger_perf_workflows.cases.model import ALL_EXPERTS, CHOSEN_EXPERTS, Config, Use
from liger_perf_workflows.cases.model_parts import Part
from liger_perf_workflows.lab.model_experiments import Inspection
from liger_perf_workflows.liger import edits
from liger_perf_workflows.liger.paths import (
    CONVERGENCE_TESTS,
    FUSED_LOSS,
    MODEL_FORWARDS,
    MONKEY_PATCH,
    PACKAGE,
    PACKAGE_FOLDER,
    PLAIN_LOSS,
    TYPE_MAP,
    Tree,
    module_of,
)
from liger_perf_workflows.patch import FileChange, Patch
from liger_perf_workflows.patching.head import CAN_FUSE, TUPLES_WITH_LOGITS
from liger_perf_workflows.patching.templates import file_of

INSTANCE_TESTS = "test/transformers/test_monkey_patch.py"
_EXPORTS, _TEST_HELPERS, _README = f"{PACKAGE_FOLDER}/transformers/__init__.py", "test/utils.py", "README.md"
# With the flags that each turns off.
_CONVERGENCE = {
    f"{CONVERGENCE_TESTS}{dtype}/test_mini_models{kind}.py": flags
    for dtype in ("bf16", "fp32")
    for kind, flags in {"": {PLAIN_LOSS}, "_with_logits": {PLAIN_LOSS, FUSED_LOSS}}.items()
}
CONVERGENCE = list(_CONVERGENCE)
EDITED = (MONKEY_PATCH, _EXPORTS, INSTANCE_TESTS, _TEST_HELPERS, *CONVERGENCE, _README)
_HELPERS = ("_patch_forward", "_patch_loss")
_APPLY = "apply_liger_kernel_to_"
# Of the tokens that the convergence tests train on.
_VOCABULARY = 32000


@dataclass(frozen=True)
class Contribution:
    found: Inspection
    parts: Sequence[Part]
    tree: Tree

    @property
    def name(self) -> str:
        return name_of(self.found)

    @property
    def title(self) -> str:
        return self.found.config_class[1].removesuffix("Config")

    @property
    def flags(self) -> dict[str, bool]:
        return flags_for(self.parts)

    @property
    def labels(self) -> dict[str, str]:
        return {each.replacement.flag: each.replacement.label for each in self.parts}

    @property
    def least_version(self) -> tuple[int, ...]:
        """Its code is derived from the installed transformers, and no earlier one was tried."""
        return tuple(map(int, self.found.transformers.split(".")[:2]))

    @property
    def convergence_files(self) -> list[str]:
        """Those that leave one of its flags on."""
        return [path for path, turned_off in _CONVERGENCE.items() if self.flags.keys() - turned_off]

    @cached_property
    def forward_from(self) -> str:
        """The module of a fused forward that is the very same, if the checkout has one."""
        own = [
            _shape_of(each.replacement.source)
            for each in self.parts
            if each.replacement.flag == FUSED_LOSS and set(each.replacement.helpers) <= {CAN_FUSE, TUPLES_WITH_LOGITS}
        ]
        imports = {
            line for each in self.parts if each.replacement.flag == FUSED_LOSS for line in each.replacement.imports
        }
        # Those that import a model's own helper, such as its router's loss, may differ in that.
        if any("transformers.models." in each for each in imports):
            return ""
        return next(
            (
                module_of(path)
                for path in self.tree.files(f"{MODEL_FORWARDS}*.py")
                if _shape_of(self.tree.read(path)) in own
            ),
            "",
        )

    def patch(self) -> Patch:
        own = [
            each.replacement for each in self.parts if not (self.forward_from and each.replacement.flag == FUSED_LOSS)
        ]
        path = f"{MODEL_FORWARDS}{self.name}.py"
        while self.tree.files(path):
            path = path.replace(".py", "_patch.py")
        files = {path: FileChange(before=None, after=file_of(own))}
        changes: dict[str, Callable[[str], str]] = {
            MONKEY_PATCH: lambda old: self._patch_function(old, module_of(path)),
            _EXPORTS: self._exported,
            INSTANCE_TESTS: lambda old: self._imported(
                edits.with_definitions(old, "$^", self._render("instance_test"))
            ),
            _TEST_HELPERS: lambda old: edits.with_definitions(
                old, "class HFAlignmentLoss", self._render("revert", module=module_of(path))
            ),
            **dict.fromkeys(self.convergence_files, self._convergence),
            _README: self._listed,
        }
        for each in (each for each in changes if self.tree.files(each)):
            files[each] = FileChange(before=(before := self.tree.read(each)), after=changes[each](before))
        return Patch(files={path: its for path, its in files.items() if its.before != its.after})

    def _patch_function(self, source: str, module: str) -> str:
        function = self._render("patch_function", module=module)
        for helper in (each for each in _HELPERS if f"{each}(" in function and f"def {each}(" not in source):
            source = edits.with_definitions(source, f"def {_APPLY}", self._render(helper))
        source = edits.with_definitions(source, TYPE_MAP, function)
        return edits.with_entries(
            source, rf'"\w+": {_APPLY}', [f'"{self.found.model.model_type}": {_APPLY}{self.name}']
        )

    def _exported(self, source: str) -> str:
        imported = f"from {module_of(MONKEY_PATCH)} import {_APPLY}{self.name}  # noqa: F401"
        source = edits.with_import_beside(source, rf"from \S+ import {_APPLY}", imported)
        return edits.with_entries(source, f'"{_APPLY}', [f'"{_APPLY}{self.name}"'])

    def _imported(self, source: str) -> str:
        imported = f"from {PACKAGE}.transformers import {_APPLY}{self.name}  # noqa: F401"
        source = edits.with_import_beside(source, rf"from \S+ import {_APPLY}", imported)
        return edits.with_imports(source, [f"from {PACKAGE}.utils import infer_device"])

    def _convergence(self, source: str) -> str:
        """With the tolerances that most models of the file have."""
        entries = [
            each
            for each in ast.walk(ast.parse(source))
            if isinstance(each, ast.Call) and ast.unparse(each.func) == "pytest.param"
        ]
        if not entries:
            return source
        numbers = [tuple(map(ast.unparse, each.args[1:])) for each in entries]
        typical, lines = entries[numbers.index(Counter(numbers).most_common(1)[0][0])], source.splitlines()
        usual = ", ".join(lines[each.lineno - 1][each.col_offset : each.end_col_offset] for each in typical.args[1:])
        imports = [
            f"from {PACKAGE}.transformers import {_APPLY}{self.name}",
            f"from test.utils import revert_liger_kernel_to_{self.name}",
            "import transformers",
            "from packaging import version",
        ]
        source = edits.with_definitions(
            edits.with_imports(source, imports), "def create_model", self._render("mini_model")
        )
        return edits.with_entries(
            source, r"pytest\.param\(", [self._render("mini_entry", numbers=usual).strip()], at_the_end=True
        )

    def _listed(self, readme: str) -> str:
        cells = [self.title, f"`{PACKAGE}.transformers.{_APPLY}{self.name}`", ", ".join(self.labels.values())]
        return edits.with_table_row(readme, "Patching", cells)

    def _render(self, template: str, **more: str) -> str:
        config = self.found.model.config
        text: Config = inner if isinstance(inner := config.get("text_config"), dict) else config

        def arguments(changes: Config) -> str:
            settings = dict(self.found.changed_settings)
            # A model with no layer of attention can't keep a cache.
            changes = changes | {key: False for key in text if key == "use_cache"}
            inner = settings.get("text_config")
            settings |= {"text_config": inner | changes} if isinstance(inner, dict) else changes
            return "".join(f"{key}={its!r}, " for key, its in settings.items())

        others = self.found.model.other_settings.get(Use.OTHER_SETTINGS, {})
        given = {"it": self, "found": self.found, "settings": arguments, **more} | {
            "for_an_instance": {key: its for key, its in others.items() if type(its) is float},
            "for_convergence": {key: _VOCABULARY for key, its in text.items() if "vocab_size" in key and its}
            | _with_every_expert(text),
        }
        return _templates().get_template(f"{template}.py.jinja").render(given).rstrip()


def name_of(found: Inspection) -> str:
    return re.sub(r"\W", "_", found.model.model_type)


def _with_every_expert(settings: Config) -> Config:
    """Rounding would send a few tokens to other experts. The number picked stays, since some routers fix it."""
    several = {key: its for key, its in settings.items() if type(its) is int and its > 1}
    chosen = [its for key, its in several.items() if re.fullmatch(CHOSEN_EXPERTS, key)]
    return {key: max(chosen) for key in several if chosen and re.fullmatch(ALL_EXPERTS, key)}


def _shape_of(source: str) -> str:
    return next((ast.dump(each) for each in ast.parse(source).body if getattr(each, "name", "") == "lce_forward"), "")


@cache
def _templates() -> Environment:
    return Environment(
        loader=PackageLoader(__package__), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
