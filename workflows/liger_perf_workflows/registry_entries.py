"""From a kernel of a checkout to an entry of the backend's registry."""

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from liger_perf_backend.registry import ROWS, WIDTH, Axes, Entry
from liger_perf_workflows.cases.case import Argument, Case, DtypeSpec, TensorSpec, TupleSpec
from liger_perf_workflows.cases.definition import PytorchVersion
from liger_perf_workflows.liger.name_graph import Package
from liger_perf_workflows.liger.paths import PACKAGE, Tree, locate, module_of
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Refusal

# In the workspace of one of the bot's jobs, whose runner may be gone by the time that someone trains.
EXPORT = "registry.json"


@dataclass(frozen=True)
class Implementation:
    """A kernel that is ready for use, with one of its calls."""

    kernel: str
    case: Case
    pytorch: PytorchVersion
    origin: str
    verdict: str
    # Other calls of it.
    verified: Sequence[Case] = ()

    def entries(self, tree: Tree) -> list[Entry]:
        """One for each mode that the definition tells apart, such as a loss's reductions."""
        # With rows that no other size equals.
        first = self._entry(tree, case := self.case.resized(rows=8191))
        read = {
            each.id
            for each in ast.walk(ast.parse(f"({self.pytorch.functions[case.op]})"))
            if isinstance(each, ast.Name)
        }
        places = [place for name, place in (self.pytorch.places_in(case) or {}).items() if name in read]
        seen = (
            (at, each.args[at]) for each in self.verified if each.op == case.op for at in places if at < len(each.args)
        )
        modes = dict.fromkeys((at, its) for at, its in seen if isinstance(its, str) and its != case.args[at])
        others = (case.model_copy(update={"args": (*case.args[:at], its, *case.args[at + 1 :])}) for at, its in modes)
        return [first, *(self._entry(tree, each) for each in others)]

    def _entry(self, tree: Tree, case: Case) -> Entry:
        if (places := self.pytorch.places_in(case)) is None:
            raise Refusal(f"`{self.kernel}` has no definition in PyTorch, so it can't be found in a graph.")
        code = self.pytorch.functions[case.op]
        lambda_ = ast.parse(f"({code})", mode="eval").body
        assert isinstance(lambda_, ast.Lambda)
        if isinstance(lambda_.body, ast.Tuple):
            raise Refusal(f"`{self.kernel}` has several results, and the backend finds only ops with one.")
        required = [each.arg for each in lambda_.args.args][: len(lambda_.args.args) - len(lambda_.args.defaults)]
        given = {name: case.args[place] for name, place in places.items()}
        tensors = {name: its for name, its in given.items() if isinstance(its, TensorSpec)}
        numbers = {name: its for name, its in given.items() if type(its) is float and name in required}
        names = {place: name for name, place in places.items() if name in tensors or name in numbers}
        arguments = [names.get(place) or _literal(its) for place, its in enumerate(case.args)]
        passed = ", ".join(f"{name}={arguments[place]}" for name, place in places.items())
        definition = f"def definition({', '.join([*tensors, *numbers])}):\n    return ({code})({passed})"
        module = module_of(locate(self.kernel, tree).main)
        return Entry(
            kernel=self.kernel,
            definition=f"{self.pytorch.source}\nimport torch\nimport torch.nn.functional as F\n\n{definition}\n",
            tensors={name: _axes(its, next(iter(tensors.values()))) for name, its in tensors.items()},
            integers=[name for name, its in tensors.items() if not its.is_float],
            numbers=numbers,
            module=module,
            function=case.op,
            arguments=arguments,
            sources=dict(sorted(_imported_by(module, tree, set()))),
            origin=self.origin,
            verdict=self.verdict,
        )


def entries_of(implementations: Sequence[Implementation], tree: Tree, patch: Patch | None) -> Iterator[Entry]:
    """An op that the backend couldn't find in a graph is left out."""
    if patch and implementations:
        patched = Package.of(tree).with_patch(patch)
        for each in implementations:
            with suppress(Refusal):
                yield from each.entries(patched)


def _literal(argument: Argument) -> str:
    if isinstance(argument, TensorSpec | TupleSpec):
        raise Refusal("It takes an argument that its definition doesn't.")
    return f"torch.{argument.dtype_name}" if isinstance(argument, DtypeSpec) else repr(argument)


def _axes(tensor: TensorSpec, main: TensorSpec) -> Axes:
    leading = main.shape[:-1]
    has_rows = tensor.shape[: len(leading)] == leading
    rest = tensor.shape[len(leading) :] if has_rows else tensor.shape
    named = (size if size == 1 else WIDTH if size == main.shape[-1] else f"like_{size}" for size in rest)
    return [*[ROWS] * has_rows, *named]


def _imported_by(module: str, tree: Tree, seen: set[str]) -> Iterator[tuple[str, str]]:
    """With itself. A package's own file is taken only if something imports from it, since those import everything."""
    stem = f"src/{module.replace('.', '/')}"
    if module in seen or not (found := tree.files(f"{stem}.py") or tree.files(f"{stem}/__init__.py")):
        return
    seen.add(module)
    yield module, (source := tree.read(found[0]))
    for origin, name in re.findall(rf"(?m)^\s*(?:from|import) ({PACKAGE}[\w.]*)(?: import (\w+))?", source):
        inner = list(_imported_by(f"{origin}.{name}", tree, seen)) if name else []
        yield from inner or _imported_by(origin, tree, seen)
