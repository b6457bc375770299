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
        """One for each mode that the definition tells apart, such as a loss's reductions.

        Each also comes with each argument that its call leaves out and another gives, such as a bias.
        """
        # With rows that no other size equals.
        first = self._entry(tree, case := self.case.resized(rows=8191))
        read = self.pytorch.names_read_by(case.op)
        places = [place for name, place in (self.pytorch.places_in(case) or {}).items() if name in read]
        seen = [(at, each) for each in self.verified if each.op == case.op for at in places if at < len(each.args)]
        modes = dict.fromkeys(
            (at, its) for at, each in seen if isinstance(its := each.args[at], str) and its != case.args[at]
        )
        extras = {at: its for at, each in reversed(seen) if case.args[at] is None and (its := _fitted(each, at, case))}
        plain = [case, *(case.with_argument(*each) for each in modes)]
        others = [*plain[1:], *(each.with_argument(*extra) for extra in sorted(extras.items()) for each in plain)]
        return [first, *(self._entry(tree, each) for each in others)]

    def _entry(self, tree: Tree, case: Case) -> Entry:
        if (places := self.pytorch.places_in(case)) is None:
            raise Refusal(f"`{self.kernel}` has no definition in PyTorch, so it can't be found in a graph.")
        code, lambda_ = self.pytorch.functions[case.op], self.pytorch.lambda_of(case.op)
        if isinstance(lambda_.body, ast.Tuple):
            raise Refusal(f"`{self.kernel}` has several results, and the backend finds only ops with one.")
        defaults = zip(reversed(lambda_.args.args), reversed(lambda_.args.defaults), strict=False)
        settled = [each.arg for each, its in defaults if ast.unparse(its) != "None"]
        given = {name: case.args[place] for name, place in places.items()}
        tensors = {name: its for name, its in given.items() if isinstance(its, TensorSpec)}
        numbers = {name: its for name, its in given.items() if type(its) is float and name not in settled}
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


def _fitted(other: Case, place: int, case: Case) -> Argument:
    """The other call's float or trained tensor, with this one's sizes. None if those can't be told apart."""
    if not isinstance(argument := other.args[place], TensorSpec):
        return argument if type(argument) is float else None
    both = zip(other.args, case.args, strict=False)
    shapes = ((a.shape, b.shape) for a, b in both if isinstance(a, TensorSpec) and isinstance(b, TensorSpec))
    pairs = {pair for a, b in shapes for pair in zip(reversed(a), reversed(b), strict=False)}
    fitting = [[new for old, new in pairs if old == size] for size in argument.shape]
    is_clear = argument.requires_grad and all(len(each) == 1 for each in fitting)
    return argument.model_copy(update={"shape": tuple(each[0] for each in fitting)}) if is_clear else None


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
