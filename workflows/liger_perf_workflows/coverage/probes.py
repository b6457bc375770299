"""Writes probes into a source at the places of an edit, or makes one of its conditions go one way."""

import ast
import copy
from collections.abc import Callable, Iterator, Mapping

from liger_perf_workflows.coverage.places import Place, Span, conditions, span_of
from liger_perf_workflows.coverage.statements import is_kernel, statements_of
from liger_perf_workflows.patch import FileChange, Patch

# Built-ins of the process that runs a probed source. The first notes a place; the second is given a condition's two
# places, its value and whether that is tested right there, and returns the value. The third is given a place
# and what a loop goes over, and yields from that.
RAN, WENT, TURNS = "_liger_perf_ran", "_liger_perf_went", "_liger_perf_turns"
NO_PLACE = -1

# The statement with which a Triton kernel notes a place.
KernelProbe = Callable[[int], str]


def probed(patch: Patch, places: Mapping[int, Place], removed: bool, in_kernel: KernelProbe | None) -> Patch:
    """The original's files if `removed`, else the variant's, as a patch on the original."""
    files = {}
    for path, change in patch.files.items():
        own = {
            (place.span, place.way): number
            for number, place in places.items()
            if (place.path, place.is_removed) == (path, removed) and (in_kernel or not place.in_kernel)
        }
        source = change.before if removed else change.after
        if source or not removed:
            files[path] = FileChange(
                before=change.before, after=_with_probes(source, own, in_kernel) if own and source else source
            )
    return Patch(files=files)


def forced(patch: Patch, places: list[Place]) -> Patch:
    """The version that these conditions are in, as a patch on the original, with each going its way."""
    removed, files = places[0].is_removed, dict[str, FileChange]()
    for path, change in patch.files.items():
        if (source := change.before if removed else change.after) is None:
            files |= {} if removed else {path: change}
            continue
        lines = source.encode().split(b"\n")
        for place in sorted((each for each in places if each.path == path), key=lambda each: each.span, reverse=True):
            first, start, last, end = place.span
            # Padded, so that all other places stay where they are.
            value = f"({place.way}".ljust(end - start - 1) + ")"
            if last > first:
                value = f"({place.way}" + "\n" * (last - first) + ")".rjust(end)
            lines[first - 1 : last] = (lines[first - 1][:start] + value.encode() + lines[last - 1][end:]).split(b"\n")
        files[path] = FileChange(before=change.before, after=b"\n".join(lines).decode())
    return Patch(files=files)


def _with_probes(source: str, numbers: dict[tuple[Span, bool | None], int], in_kernel: KernelProbe | None) -> str:
    """All other definitions keep their text, by which Triton finds what it has compiled."""
    tested = {span_of(node): is_tested for each in statements_of(source) for node, is_tested in conditions(each)}
    lines = source.split("\n")
    for top in reversed(ast.parse(source).body):
        first = min(each.lineno for each in (top, *getattr(top, "decorator_list", ())))
        if any(first <= span[0] <= (top.end_lineno or 0) for span, _ in numbers):
            made = _Prober(numbers, tested, in_kernel).generic_visit(ast.Module([top], []))
            lines[first - 1 : top.end_lineno] = [ast.unparse(ast.fix_missing_locations(made))]
    return "\n".join(lines)


class _Prober(ast.NodeTransformer):
    def __init__(
        self, numbers: dict[tuple[Span, bool | None], int], tested: dict[Span, bool], in_kernel: KernelProbe | None
    ) -> None:
        self._numbers, self._tested, self._kernel_probe = numbers, tested, in_kernel
        self._in_kernel = False

    def visit(self, node: ast.AST) -> ast.AST | list[ast.stmt]:
        if isinstance(node, ast.stmt):
            return self._statement(node)
        span = span_of(node) if isinstance(node, ast.expr) else None
        self.generic_visit(node)
        if span and isinstance(node, ast.expr) and not self._in_kernel and (ways := self._ways(span)):
            arguments = [*map(ast.Constant, ways), node, ast.Constant(self._tested.get(span, True))]
            return ast.Call(ast.Name(WENT, ast.Load()), arguments, [])
        return node

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        outside, number = self._in_kernel, self._numbers.get((span_of(node), None), NO_PLACE)
        self._in_kernel = outside or is_kernel(node)
        probes, asked = self._noting(number), list[ast.stmt]()
        if self._in_kernel and not isinstance(node, ast.FunctionDef):
            # A kernel can't pass a value through a call, so its conditions are asked once more in front.
            own = [node.test] if isinstance(node, ast.If | ast.While) else []
            parts = own or [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)]
            own += [each.test for part in parts for each in ast.walk(part) if isinstance(each, ast.IfExp)]
            asked = [each for test in own for each in self._asking(test)]
        second_turn = self._numbers.get((span_of(node.iter), None)) if isinstance(node, ast.For) else None
        self.generic_visit(node)
        self._in_kernel = outside
        if isinstance(node, ast.For) and second_turn is not None:
            node.iter = ast.Call(ast.Name(TURNS, ast.Load()), [ast.Constant(second_turn), node.iter], [])
        if isinstance(node, ast.FunctionDef):
            node.body[:0] = probes
            return [node]
        # A loop asks again after each round, and in Triton none ends early.
        if isinstance(node, ast.While):
            node.body += asked
        return [*probes, *asked, node]

    def _asking(self, test: ast.expr) -> Iterator[ast.stmt]:
        if ways := self._ways(span_of(test)):
            yield ast.If(copy.deepcopy(test), self._noting(ways[0]) or [ast.Pass()], self._noting(ways[1]))
        if isinstance(test, ast.UnaryOp):
            yield from self._asking(test.operand)
        for count, operand in enumerate(test.values if isinstance(test, ast.BoolOp) else ()):
            asked = list(self._asking(operand))
            for earlier in reversed(test.values[:count] if asked and isinstance(test, ast.BoolOp) else []):
                is_and = isinstance(getattr(test, "op", None), ast.And)
                asked = [ast.If(earlier, asked, []) if is_and else ast.If(earlier, [ast.Pass()], asked)]
            yield from asked

    def _ways(self, span: Span) -> tuple[int, int] | None:
        ways = self._numbers.get((span, True), NO_PLACE), self._numbers.get((span, False), NO_PLACE)
        return None if ways == (NO_PLACE, NO_PLACE) else ways

    def _noting(self, number: int) -> list[ast.stmt]:
        if number == NO_PLACE:
            return []
        probe = self._kernel_probe if self._in_kernel else None
        return ast.parse(probe(number) if probe else f"{RAN}({number})").body
