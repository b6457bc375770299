"""The sizes at which a kernel's code may change its mind, read from the source."""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from liger_perf_workflows.patch import FileChange, Patch

_SMALLEST, _LARGEST = 8, 2**20
_MOST_VALUES, _MOST_WORDS = 4, 8
# What a case's recipe can hold.
_WORD = re.compile(r"[a-z0-9_-]+")
_BOUNDING = ("min", "max", "minimum", "maximum", "clamp")
_OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Mult: operator.mul,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.FloorDiv: lambda value, divisor: value // (divisor or 1),
    ast.LShift: lambda value, bits: value << min(abs(bits), 64),
    ast.Pow: lambda base, exponent: int(base ** min(abs(exponent), 64)),
}


def thresholds(patch: Patch, multiprocessors: int) -> list[int]:
    """What the changed files compare with, or take a minimum or maximum with. Those on edited lines come first."""
    found: list[tuple[bool, int]] = []
    for path, change in patch.files.items():
        try:
            tree, edited = ast.parse(change.new_text), set(patch.new_lines(path))
        except (SyntaxError, ValueError):
            continue
        constants = _constants(tree)
        for node in _limits(tree):
            found += [(node.lineno not in edited, value) for value in _values(node, constants, multiprocessors)]
    return list(dict.fromkeys(value for _, value in sorted(found) if _SMALLEST <= value <= _LARGEST))


def new_thresholds(patch: Patch, multiprocessors: int) -> set[int]:
    unchanged = {path: FileChange(before=each.old_text, after=each.old_text) for path, each in patch.files.items()}
    return set(thresholds(patch, multiprocessors)) - set(thresholds(Patch(files=unchanged), multiprocessors))


def compared_values(patch: Patch) -> list[float]:
    """The floats that edited lines compare with or clamp to, where a tensor's usual values don't reach them."""
    found: list[float] = []
    for path, change in patch.files.items():
        with suppress(SyntaxError, ValueError):
            edited = set(patch.new_lines(path))
            limits = (node for node in _limits(ast.parse(change.new_text)) if node.lineno in edited)
            constants = (each.value for node in limits for each in ast.walk(node) if isinstance(each, ast.Constant))
            found += [each for each in constants if isinstance(each, int | float) and _is_unusual(each)]
    return list(dict.fromkeys(found))[:_MOST_VALUES]


def compared_words(patch: Patch) -> list[str]:
    """The texts that the changed files compare with, such as the names of modes. Those on edited lines come first."""
    found: list[tuple[bool, str]] = []
    for path, change in patch.files.items():
        with suppress(SyntaxError, ValueError):
            edited = set(patch.new_lines(path))
            nodes = (each for node in _limits(ast.parse(change.new_text)) for each in ast.walk(node))
            constants = (each for each in nodes if isinstance(each, ast.Constant) and isinstance(each.value, str))
            found += [(each.lineno not in edited, str(each.value)) for each in constants]
    return list(dict.fromkeys(word for _, word in sorted(found) if _WORD.fullmatch(word)))[:_MOST_WORDS]


def _is_unusual(value: float) -> bool:
    """An integer that is a power of two is a size."""
    is_a_size = isinstance(value, int) and value.bit_count() == 1
    return not is_a_size and (1e-30 < value < 0.01 or 3 < value < 1e30)


def _limits(tree: ast.Module) -> Iterator[ast.expr]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare):
            yield from (node.left, *node.comparators)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(_BOUNDING):
            yield from node.args


def _constants(tree: ast.Module) -> dict[str, list[int]]:
    constants: dict[str, list[int]] = {}
    for statement in sorted((node for node in ast.walk(tree) if isinstance(node, ast.Assign)), key=lambda n: n.lineno):
        if isinstance(name := statement.targets[0], ast.Name) and (name.id.isupper() or statement in tree.body):
            constants[name.id] = [*constants.get(name.id, []), *_values(statement.value, constants, 0)][-4:]
    return constants


def _values(node: ast.expr, constants: dict[str, list[int]], multiprocessors: int) -> list[int]:
    def of(part: ast.expr) -> list[int]:
        return [value for value in _values(part, constants, multiprocessors) if abs(value) <= _LARGEST]

    match node:
        case ast.Constant(value=int(value)):
            return [value]
        case ast.Name(id=name):
            return constants.get(name, [])
        case ast.IfExp(body=first, orelse=second):
            return [*of(first), *of(second)]
        case ast.Call(func=ast.Attribute(attr="constexpr"), args=[inner]):
            return of(inner)
        case ast.BinOp(op=ast.Mod(), right=divisor):
            return of(divisor)
        case ast.BinOp(left=ast.BinOp(op=ast.FloorDiv(), right=unit), op=ast.Mult()) if of(unit) == of(node.right):
            # It rounds down to a multiple, and bounds nothing.
            return []
        case ast.Tuple(elts=parts) | ast.List(elts=parts) | ast.Set(elts=parts):
            return [value for part in parts for value in of(part)]
        case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _OPERATORS:
            # In `15 * programs`, the unknown is most often the GPU's number of multiprocessors.
            sides = [of(side) or [multiprocessors] * isinstance(sign, ast.Mult) for side in (left, right)]
            known = of(left) or of(right)
            return [_OPERATORS[type(sign)](a, b) for a in sides[0][:4] for b in sides[1][:4]] if known else []
    return []
