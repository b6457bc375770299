"""The code that leads up to one traced launch, and questions about its variables."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, takewhile

from liger_perf_workflows.lab.readings import Launch
from liger_perf_workflows.proposers.launch_settings.knobs import Kind, Knob


@dataclass(frozen=True)
class LaunchCode:
    function: ast.FunctionDef
    call: ast.Call
    # The statements on the way to the launch, in order: those that run before it, those that enclose it, itself.
    way: list[ast.stmt]
    # The kernel's definition, if it is in one of the kernel's own files.
    kernel: ast.FunctionDef | None

    def argument(self, name: str) -> ast.expr | None:
        parameters = [each.arg for each in self.kernel.args.args] if self.kernel else []
        counted = takewhile(lambda each: not isinstance(each, ast.Starred), self.call.args)
        by_name = dict(zip(parameters, counted, strict=False))
        return (by_name | {each.arg or "": each.value for each in self.call.keywords}).get(name)

    def may_star(self, name: str) -> bool:
        """Whether a `*` may hide that parameter's argument. It can't if the `**` dictionary names it."""
        keys = {key for each in self._made(self.splatted()) for key in _keys(each) or ()}
        return any(isinstance(each, ast.Starred) for each in self.call.args) and name not in keys

    @property
    def has_options(self) -> bool:
        return any(each.arg is None for each in self.call.keywords)

    def splatted(self) -> str | None:
        """The launch's only `**` dictionary, if it is a variable."""
        match [each.value for each in self.call.keywords if each.arg is None]:
            case [ast.Name(id=name)]:
                return name
        return None

    def option(self, kind: Kind, key: str, place: int) -> Knob | None:
        """An entry of that dictionary. One that was made elsewhere is copied first, since other calls may share it."""
        if (options := self.splatted()) is None or not self.is_left_alone(options, place):
            return None
        is_own = bool(made := self._made(options)) and all(_keys(each) is not None for each in made)
        return Knob(kind, f'{options}["{key}"]', setup="" if is_own else f"{options} = dict({options})")

    def locals_in(self, expression: ast.expr) -> set[str]:
        return {name for name in names_in(expression, ast.Load) if self.settled_from(name) is not None}

    def first_reader(self, constant: str) -> int | None:
        """The first place that reads a module's constant. None unless only the grid and the launch do."""
        readers = [each for each in self.way if not self._encloses_call(each) and constant in names_in(each, ast.Load)]
        grid = self.grid_names()
        if not all(isinstance(each, ast.Assign) and names_in(each, ast.Store) <= grid for each in readers):
            return None
        known = {id(node) for each in (*readers, self.call) for node in ast.walk(each)}
        reads = [each for each in ast.walk(self.function) if isinstance(each, ast.Name) and each.id == constant]
        if any(id(each) not in known for each in reads):
            return None
        return min([self.just_before, *map(self.way.index, readers)])

    def settled_from(self, name: str) -> int | None:
        """The first place in `way` where the variable has the value that the launch sees. None for a global."""
        for place, statement in reversed(list(enumerate(self.way))):
            header = getattr(statement, "target", None) if self._encloses_call(statement) else statement
            if header is not None and name in names_in(header, ast.Store):
                return place + 1
        return 0 if name in {each.arg for each in ast.walk(self.function.args) if isinstance(each, ast.arg)} else None

    def is_settled(self, name: str, place: int) -> bool:
        settled = self.settled_from(name)
        return settled is not None and settled <= place

    def is_left_alone(self, name: str, place: int) -> bool:
        """Whether nothing touches the variable between that place and the launch."""
        between = [each for each in self.way[place:] if not self._encloses_call(each)]
        return self.is_settled(name, place) and not any(name in names_in(each, ast.expr_context) for each in between)

    def is_read_afterwards(self, name: str) -> bool:
        """Branches that run instead of the launch don't count."""
        skipped = [each for each in self.way if isinstance(each, ast.If) and self._encloses_call(each)]
        instead = {
            id(node) for branch in skipped if self._in(branch.body) for each in branch.orelse for node in ast.walk(each)
        }
        return any(
            isinstance(node, ast.Name) and node.id == name and node.lineno > (self.call.end_lineno or 0)
            for node in ast.walk(self.function)
            if id(node) not in instead
        )

    def is_in_another_launch(self, name: str) -> bool:
        """One that can run in the same call: not in another branch, nor behind a branch that returns."""
        calls = [each for each in ast.walk(self.function) if isinstance(each, ast.Call) and each is not self.call]
        others = [each for each in calls if isinstance(each.func, ast.Subscript) and name in names_in(each, ast.Load)]
        branches = [each for each in ast.walk(self.function) if isinstance(each, ast.If)]
        return any(not any(_separates(its, self.call, each) for its in branches) for each in others)

    def grid_names(self) -> set[str]:
        """The variables that the grid is computed from."""
        assert isinstance(self.call.func, ast.Subscript)
        names = names_in(self.call.func.slice, ast.Load)
        for assignment in reversed(list(self.assignments())):
            if names & names_in(assignment, ast.Store):
                names |= names_in(assignment.value, ast.Load)
        defined = [each for each in self.way if isinstance(each, ast.FunctionDef) and each.name in names]
        return names.union(*(names_in(each, ast.Load) for each in defined))

    def grid_reads(self, constant: str) -> bool:
        """Whether the grid is a function such as `lambda meta: (cdiv(n, meta["BLOCK"]),)`."""
        assert isinstance(self.call.func, ast.Subscript)
        grid, name = self.call.func.slice, ast.unparse(self.call.func.slice)
        defined = [each for each in self.way if isinstance(each, ast.FunctionDef) and each.name == name]
        grids: list[ast.AST] = [*defined, *self._made(name)] or [grid]
        return all(
            isinstance(each, ast.Lambda | ast.FunctionDef) and f"[{constant!r}]" in ast.unparse(each) for each in grids
        )

    def assignments(self) -> Iterator[ast.Assign]:
        for statement in self.way:
            if not self._encloses_call(statement):
                for node in ast.walk(statement):
                    if isinstance(node, ast.AnnAssign) and node.value:
                        yield ast.Assign([node.target], node.value)
                    elif isinstance(node, ast.Assign):
                        yield node

    @property
    def just_before(self) -> int:
        """Outside any `with` that holds nothing but the launch."""
        place = len(self.way) - 1
        while place and isinstance(outer := self.way[place - 1], ast.With) and outer.body == [self.way[place]]:
            place -= 1
        return place

    def unused_name(self, *wishes: str) -> str:
        taken = {
            getattr(node, "id", None) or getattr(node, "arg", None)
            for node in ast.walk(self.function)
            if isinstance(node, ast.Name | ast.arg)
        }
        return next((wish for wish in wishes if wish not in taken), f"tuned_{wishes[0]}")

    def _made(self, name: str | None) -> list[ast.expr]:
        """What is assigned to the variable on the way."""
        return [each.value for each in self.assignments() if name in names_in(each, ast.Store)]

    def _encloses_call(self, statement: ast.stmt) -> bool:
        return self._in([statement])

    def _in(self, statements: list[ast.stmt]) -> bool:
        return _holds(statements, self.call)


def locate(sources: dict[str, str], launch: Launch) -> LaunchCode | None:
    functions = _functions(sources[launch.path])
    elsewhere = (each for path, source in sources.items() if path != launch.path for each in _functions(source))
    kernel = next((function for function in chain(functions, elsewhere) if function.name == launch.name), None)
    # Reversed, so that a nested function comes before the one around it.
    for function in reversed(functions):
        for node in ast.walk(function):
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Subscript) and node.lineno == launch.line:
                return LaunchCode(function, node, list(_way_to(node, function)), kernel)
    return None


def names_in(tree: ast.AST, use: type[ast.expr_context]) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, use)}


def _keys(made: ast.expr) -> list[object] | None:
    """None unless it is a new dictionary."""
    match made:
        case ast.Dict(keys=keys):
            return [each.value for each in keys if isinstance(each, ast.Constant)]
        case ast.Call(func=ast.Name(id="dict"), keywords=keywords):
            return [each.arg for each in keywords]
    return None


def _functions(source: str) -> list[ast.FunctionDef]:
    return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)]


def _holds(statements: list[ast.stmt], call: ast.Call) -> bool:
    return any(node is call for statement in statements for node in ast.walk(statement))


def _separates(branch: ast.If, *calls: ast.Call) -> bool:
    if len(inside := [each for each in calls if _holds(branch.body, each)]) != 1:
        return False
    (other,) = (each for each in calls if each is not inside[0])
    returns_first = isinstance(branch.body[-1], ast.Return) and other.lineno > branch.lineno
    return returns_first or _holds(branch.orelse, other)


def _way_to(call: ast.Call, owner: ast.stmt) -> Iterator[ast.stmt]:
    for part in ("body", "orelse", "finalbody"):
        if _holds(block := getattr(owner, part, []), call):
            for statement in block:
                # Nothing can be put in front of an `elif`, which starts in the column of its `if`.
                if statement.col_offset > owner.col_offset:
                    yield statement
                if _holds([statement], call):
                    yield from _way_to(call, statement)
                    return
