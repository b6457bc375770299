"""The places of an edit that have to run: its statements, both ways at its conditions, and its loops twice.

What it removes has to have run in the original too, or no case could show what was lost.
"""

import ast
import re
from collections import Counter
from collections.abc import Collection, Iterator

from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.coverage.loops import loops_affected
from liger_perf_workflows.coverage.statements import Statement, as_copied, differing, meaning, statements_of
from liger_perf_workflows.patch import FileChange, Patch
from liger_perf_workflows.record import Record

# A node's first line and column, and its last.
Span = tuple[int, int, int, int]

_ASKS_THE_MACHINE = re.compile(
    r"(\w+\.)*(infer_device|infer_device_arch|\w*_capability|is_hip|compare_version|is_\w+_available)\(.*"
    r"|torch\.version\.\w+|[\w.]+\.(device\.type|is_cuda)|device\.type"
)
_LARGEST_RANK = 7
_SMALLEST_TILE = 4
_AFFIRMED: dict[type[ast.cmpop], type[ast.cmpop]] = {ast.NotEq: ast.Eq, ast.NotIn: ast.In, ast.IsNot: ast.Is}


class Place(Record):
    path: str
    is_removed: bool
    span: Span
    # The name at the file's top level that it is part of.
    owner: str
    in_kernel: bool
    # Its function runs once, and later calls get that result.
    is_cached: bool = False
    # For a condition: its text, and the way that it has to go.
    condition: str = ""
    way: bool | None = None
    # Only a real call shows what happens beyond a size. Any other condition can be made to go its other way.
    may_be_forced: bool = False
    # It asks only which GPU or library this is, so any call can take either way somewhere.
    is_about_the_machine: bool = False
    # Its span is what a loop goes over.
    is_a_second_turn: bool = False

    @property
    def line(self) -> str:
        return f"{self.path}:{self.span[0]}"

    @property
    def spot(self) -> tuple[str, bool, Span]:
        """The same for both ways of a condition."""
        return self.path, self.is_removed, self.span

    @property
    def question(self) -> tuple[bool, str, bool | None]:
        """With its answer. `a != b` going one way is `a == b` going the other."""
        match ast.parse(self.condition or "None", mode="eval").body:
            case ast.Compare(left=left, ops=[denial], comparators=others) if type(denial) in _AFFIRMED:
                affirmed = ast.Compare(left, [_AFFIRMED[type(denial)]()], others)
                return self.is_removed, ast.unparse(affirmed), not self.way
        return self.is_removed, self.condition, self.way

    def counts_at(self, case: Case) -> bool:
        """A second turn counts only where chunks of whole tiles leave a shorter one at the end."""
        return not self.is_a_second_turn or case.rows % _SMALLEST_TILE != 0

    def __str__(self) -> str:
        """Completes "No case …"."""
        where = f"`{self.line}`" + " of the original" * self.is_removed
        if self.is_a_second_turn:
            return f"takes a second turn, on an uneven number of rows, of the loop at {where}"
        if self.way is None:
            return f"runs {where}" + ", which the edit removes" * self.is_removed
        return f"makes `{self.condition[:120]}` {str(self.way).lower()} at {where}"


def places_of(patch: Patch, whole_commit: bool = False, as_before: Collection[str] = ()) -> list[Place]:
    """A commit may add and remove checks of its arguments, and imports for other machines. A variant may not.

    What reads one of the constants `as_before` doesn't count as edited.
    """
    found = [e for path in sorted(patch.files) for e in _in_file(path, patch.files[path], whole_commit, as_before)]
    # Where one way is there twice, the stricter counts.
    strictest = {(each.spot, each.way): each for each in sorted(found, key=lambda each: not each.may_be_forced)}
    return sorted(strictest.values(), key=lambda each: (each.is_removed, each.path, each.span, str(each.way)))


def span_of(node: ast.stmt | ast.expr) -> Span:
    return node.lineno, node.col_offset, node.end_lineno or 0, node.end_col_offset or 0


def conditions(statement: Statement) -> Iterator[tuple[ast.expr, bool]]:
    """Each with whether its truth is asked for right there. In a kernel, other comparisons make masks."""
    tested: set[ast.AST] = set()
    for node in ast.walk(statement.header):
        tested |= {node.test} if isinstance(node, ast.If | ast.While | ast.IfExp | ast.Assert) else set()
        tested |= set(node.ifs) if isinstance(node, ast.comprehension) else set()
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            tested |= {node.operand} if node in tested or not statement.in_kernel else set()
        elif isinstance(node, ast.BoolOp) and (node in tested or not statement.in_kernel):
            tested |= set(node.values if node in tested else node.values[:-1])
            yield node, node in tested
        elif isinstance(node, ast.Compare) and not statement.in_kernel:
            yield node, node in tested
        elif node in tested and isinstance(node, ast.expr) and not isinstance(node, ast.Constant):
            yield node, True


def _in_file(path: str, change: FileChange, whole_commit: bool, as_before: Collection[str]) -> Iterator[Place]:
    if change.after is None:
        return
    before, after = statements_of(change.old_text), statements_of(change.new_text)
    before = [*before, *as_copied(before, after)]
    old, new = differing(before, after)
    new += [each for each in _readers(after, _rebound(old, new) - set(as_before)) if each not in new]
    if whole_commit:
        # So that a function from which lines are only taken away has to run too.
        defined = (each for each in after if isinstance(each.node, ast.FunctionDef) and each not in new)
        new += [each for each in defined if any(each.scope == gone.scope for gone in old)]
    for is_removed, edited, whole, other in ((False, new, after, before), (True, old, before, after)):
        for scope in dict.fromkeys(each.scope for each in edited):
            own, theirs = (Counter(_features(each for each in its if each.scope == scope)) for its in (whole, other))
            cached = {"is_cached": any(each.scope == scope and _is_cached(each.node) for each in whole)}
            for statement in (each for each in edited if each.scope == scope):
                if not (whole_commit and _only_imports(statement.node)):
                    places = _Edited(path, statement, is_removed, set(own - theirs), whole_commit).places()
                    yield from (each.model_copy(update=cached) for each in places)
    yield from _second_turns(path, after, new)


def _second_turns(path: str, statements: list[Statement], edited: list[Statement]) -> Iterator[Place]:
    for scope in dict.fromkeys(each.scope for each in edited if each.scope):
        about = {"path": path, "is_removed": False, "owner": scope[0], "in_kernel": False, "is_a_second_turn": True}
        for turns in loops_affected([each for each in statements if each.scope == scope], edited):
            yield Place.model_validate(about | {"span": span_of(turns)})


class _Edited:
    def __init__(self, path: str, statement: Statement, is_removed: bool, novel: set[str], lenient: bool) -> None:
        """`novel` are the features of its function that the other version has fewer of."""
        self._statement, self._novel, self._lenient = statement, novel, lenient
        owner = statement.scope[0] if statement.scope else ""
        self._place = Place(
            path=path, is_removed=is_removed, span=span_of(statement.node), owner=owner, in_kernel=statement.in_kernel
        )

    def places(self) -> Iterator[Place]:
        statement, node = self._statement, self._statement.node
        is_novel_refusal = not self._lenient and _refusal(node) in self._novel
        if isinstance(node, ast.Raise):
            # No valid call shows a refusal's new wording.
            yield from [self._place] * is_novel_refusal
            return
        is_run_on_import = isinstance(node, ast.ClassDef) or not (statement.scope or statement.guard)
        yield from [self._place] * (not is_run_on_import)
        if isinstance(node, ast.Assert) and is_novel_refusal and self._place.is_removed:
            yield self._way(node.test, False, may_be_forced=False)
        refuses = isinstance(node, ast.Assert) or (isinstance(node, ast.If) and _is_a_refusal(node.body))
        for condition, _ in conditions(statement):
            if meaning(condition) not in self._novel:
                continue
            if not refuses or (_names_a_size(condition) and not self._lenient and not self._place.is_removed):
                ways = (True,) if isinstance(node, ast.If) and _is_a_refusal(node.orelse) else (True, False)
                yield from (self._way(condition, way, not _names_a_size(condition)) for way in ways)
        for choice in (each for each in ast.walk(statement.header) if isinstance(each, ast.IfExp)):
            for way, arm in ((True, choice.body), (False, choice.orelse)):
                if _arm(choice, way) in self._novel and not isinstance(choice.test, ast.Constant):
                    is_plain = isinstance(arm, ast.Constant | ast.Name)
                    yield self._way(choice.test, way, is_plain and not _names_a_size(choice.test))
                    # It shows the cases that ask the condition.
                    yield self._way(choice.test, not way, not _names_a_size(choice.test))

    def _way(self, condition: ast.expr, way: bool, may_be_forced: bool) -> Place:
        while isinstance(condition, ast.UnaryOp) and isinstance(condition.op, ast.Not):
            condition, way = condition.operand, not way
        about = {"span": span_of(condition), "condition": ast.unparse(condition), "way": way}
        kind = {"may_be_forced": may_be_forced, "is_about_the_machine": _is_about_the_machine(condition)}
        return self._place.model_copy(update=about | kind)


def _features(statements: Iterator[Statement]) -> Iterator[str]:
    for statement in statements:
        yield from (meaning(condition) for condition, _ in conditions(statement))
        choices = (node for node in ast.walk(statement.header) if isinstance(node, ast.IfExp))
        yield from (_arm(choice, way) for choice in choices for way in (True, False))
        yield _refusal(statement.node)


def _arm(choice: ast.IfExp, way: bool) -> str:
    return f"{meaning(choice.test)} {way} {meaning(choice.body if way else choice.orelse)}"


def _is_a_refusal(block: list[ast.stmt]) -> bool:
    return bool(block) and isinstance(block[-1], ast.Raise)


def _refusal(node: ast.stmt) -> str:
    if isinstance(node, ast.Raise):
        return ast.unparse(node).partition("(")[0]
    return "assert" * isinstance(node, ast.Assert)


def _rebound(old: list[Statement], new: list[Statement]) -> set[str]:
    """The module's constants and imports that stay, but mean something else."""

    def bound(statements: list[Statement]) -> set[str]:
        nodes = [node for each in statements if not each.scope for node in ast.walk(each.header)]
        imported = {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
        return imported | {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}

    return bound(old) & bound(new)


def _readers(statements: list[Statement], names: set[str]) -> list[Statement]:
    def reads(statement: Statement) -> bool:
        return any(isinstance(node, ast.Name) and node.id in names for node in ast.walk(statement.header))

    readers = [each for each in statements if names and reads(each)]
    derived = _rebound(readers, readers) - names
    return _readers(statements, names | derived) if derived else [each for each in readers if each.scope]


def _is_cached(node: ast.stmt) -> bool:
    decorators = map(ast.unparse, getattr(node, "decorator_list", ()))
    return any(re.match(r"(functools\.)?(lru_)?cache\b", each) for each in decorators)


def _only_imports(node: ast.AST) -> bool:
    statements = [each for each in ast.walk(node) if isinstance(each, ast.stmt)]
    return all(isinstance(each, ast.Import | ast.ImportFrom | ast.If | ast.Try | ast.Pass) for each in statements)


def _is_about_the_machine(condition: ast.expr) -> bool:
    asked, *others = (condition.left, *condition.comparators) if isinstance(condition, ast.Compare) else (condition,)
    is_fixed = not any(isinstance(node, ast.Name) for each in others for node in ast.walk(each))
    is_one_question = isinstance(asked, ast.Call | ast.Attribute | ast.Subscript)
    return is_fixed and is_one_question and bool(_ASKS_THE_MACHINE.fullmatch(ast.unparse(asked)))


def _names_a_size(condition: ast.expr) -> bool:
    if isinstance(condition, ast.BoolOp):
        return any(map(_names_a_size, condition.values))
    if not isinstance(condition, ast.Compare) or _is_about_the_machine(condition):
        return False
    is_order = any(isinstance(each, ast.Lt | ast.LtE | ast.Gt | ast.GtE) for each in condition.ops)
    for node in ast.walk(condition):
        if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
            if node.value not in range(_LARGEST_RANK + 1):
                return True
        elif isinstance(node, ast.BinOp) or (isinstance(node, ast.Name) and node.id.isupper() and is_order):
            return True
    return False
