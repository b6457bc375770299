"""Proof that the edited code ran: a verdict on lines that never ran would be worth nothing."""

import ast
import builtins
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from liger_perf_workflows.patch import FileChange, Patch

_PROBE = "_liger_perf_ran"


class EditedLines:
    def __init__(self, patch: Patch) -> None:
        self._patch = patch
        self.ran: dict[str, bool] = {}
        # A Triton kernel can't hold a probe: its lines count as run once it, or a kernel that calls it, is launched.
        self._in_kernel: dict[str, list[str]] = {}
        self._names_in_kernel: dict[str, set[str]] = {}
        self._noting = False
        setattr(builtins, _PROBE, self._note)

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Only a run whose results are compared counts."""
        self._noting = True
        try:
            yield
        finally:
            self._noting = False

    def instrument(self, path: str, tree: ast.Module) -> None:
        change = self._patch.files.get(path)
        edited = set(self._patch.new_lines(path)) - _old_refusals(change) if change else set()
        for function in [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]:
            if any("triton.jit" in ast.unparse(decorator) for decorator in function.decorator_list):
                self._track_kernel(path, function, edited)
            else:
                self._probe(path, function, edited)

    def launched(self, kernel: Any, *_: Any) -> bool:
        waiting, seen = [kernel.__name__], set()
        while waiting:
            if (name := waiting.pop()) not in seen:
                seen.add(name)
                waiting += self._names_in_kernel.get(name, ())
                for place in self._in_kernel.get(name, ()):
                    self._note(place)
        return True

    def _note(self, place: str) -> None:
        self.ran[place] |= self._noting

    def _track_kernel(self, path: str, kernel: ast.FunctionDef, edited: set[int]) -> None:
        self._names_in_kernel[kernel.name] = {node.id for node in ast.walk(kernel) if isinstance(node, ast.Name)}
        places = [f"{path}:{line}" for line in sorted(edited) if kernel.lineno <= line <= (kernel.end_lineno or 0)]
        self._in_kernel[kernel.name] = places
        self.ran |= dict.fromkeys(places, False)

    def _probe(self, path: str, owner: ast.AST, edited: set[int]) -> None:
        for part in ("body", "orelse", "finalbody", "handlers"):
            statements: list[Any] = []
            for statement in getattr(owner, part, []):
                if isinstance(statement, ast.stmt) and edited.intersection(_own_lines(statement)):
                    place = f"{path}:{statement.lineno}"
                    self.ran.setdefault(place, False)
                    probe = ast.Expr(ast.Call(ast.Name(_PROBE, ast.Load()), [ast.Constant(place)], []))
                    statements.append(ast.copy_location(probe, statement))
                if not isinstance(statement, ast.FunctionDef):
                    self._probe(path, statement, edited)
                statements.append(statement)
            if statements:
                setattr(owner, part, statements)


def _old_refusals(change: FileChange) -> set[int]:
    """The lines of each `raise` of a kind that the original has as often. No valid case shows its new wording."""
    before, after = (
        [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Raise)]
        for source in (change.before, change.after)
    )
    added = Counter(map(_raised, after)) - Counter(map(_raised, before))
    return {line for each in after if _raised(each) not in added for line in _own_lines(each)}


def _raised(statement: ast.Raise) -> str:
    return ast.unparse(statement).partition("(")[0]


def _own_lines(statement: ast.stmt) -> range:
    """A compound statement's header, or the whole of a simple one."""
    body = getattr(statement, "body", None)
    last = body[0].lineno - 1 if body else statement.end_lineno or statement.lineno
    return range(statement.lineno, max(last, statement.lineno) + 1)
