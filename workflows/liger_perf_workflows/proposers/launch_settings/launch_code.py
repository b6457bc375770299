"""The code that leads up to one traced launch, and questions about its variables."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain

import libcst as cst
from libcst.metadata import CodeRange, MetadataWrapper, PositionProvider

from liger_perf_workflows.lab.readings import Launch
from liger_perf_workflows.proposers.launch_settings.knobs import Kind, Knob
from liger_perf_workflows.source.flow import Flow, leaves
from liger_perf_workflows.source.op_files import grid_of
from liger_perf_workflows.source.syntax import argument, bound, code, find, mentioned, read, simple, statements, walk
from liger_perf_workflows.source.triton_kernel import Kernel


@dataclass(frozen=True)
class LaunchCode:
    host: Flow
    call: cst.Call
    # If it is in one of the kernel's own files.
    kernel: Kernel | None
    positions: Mapping[cst.CSTNode, CodeRange]

    @cached_property
    def way(self) -> list[cst.BaseStatement]:
        """The statements on the way to the launch: those that run before it, those that enclose it, itself."""
        host = self.host
        enclosing = dict.fromkeys(map(host.statement, list(host.around(self.call))[:-2]))
        blocks = ((host.neighbours(each), each) for each in reversed(enclosing))
        return [each for block, last in blocks for each in block[: block.index(last) + 1]]

    def lines_from(self, place: int) -> range:
        return range(self.positions[self.way[place]].start.line, self.positions[self.call].end.line + 1)

    def argument(self, name: str) -> cst.BaseExpression | None:
        parameters = self.kernel.parameters if self.kernel else []
        counted = next((place for place, each in enumerate(self.call.args) if each.star == "*"), len(parameters))
        passed = argument(self.call, parameters.index(name) if name in parameters[:counted] else None, name)
        return passed.value if passed else None

    def may_star(self, name: str) -> bool:
        """Whether a `*` may hide that parameter's argument. It can't if the `**` dictionary names it."""
        keys = {key for each in self.made(self.splatted()) for key in _keys(each) or ()}
        return any(each.star == "*" for each in self.call.args) and name not in keys

    @property
    def has_options(self) -> bool:
        return any(each.star == "**" for each in self.call.args)

    def splatted(self) -> str | None:
        """The launch's only `**` dictionary, if it is a variable."""
        match [each.value for each in self.call.args if each.star == "**"]:
            case [cst.Name(value=name)]:
                return name
        return None

    def option(self, kind: Kind, key: str, place: int) -> Knob | None:
        """An entry of that dictionary. One that was made elsewhere is copied first, since other calls may share it."""
        if (options := self.splatted()) is None or not self._is_left_alone(options, place):
            return None
        is_own = bool(made := self.made(options)) and all(_keys(each) is not None for each in made)
        return Knob(kind, f'{options}["{key}"]', setup="" if is_own else f"{options} = dict({options})")

    def locals_in(self, expression: cst.BaseExpression) -> set[str]:
        return {name for name in read(expression) if self.settled_from(name) is not None}

    def first_reader(self, constant: str) -> int | None:
        """The first place that reads a module's constant. None unless only the grid and the launch do."""
        readers, grid = [each for each in self._earlier() if constant in read(each)], self.grid_names()
        if not all(isinstance(simple(each), cst.Assign) and bound(each) <= grid for each in readers):
            return None
        known = {node for each in (*readers, self.call) for node in walk(each)}
        if any(each.value == constant and each not in known for each in find(self.host.function, cst.Name)):
            return None
        return min([self.just_before, *map(self.way.index, readers)])

    def settled_from(self, name: str) -> int | None:
        """The first place in `way` where the variable has the value that the launch sees. None for a global."""
        for place, statement in reversed(list(enumerate(self.way))):
            is_its_counter = isinstance(statement, cst.For) and name in mentioned(statement.target)
            if is_its_counter or (not self._holds(statement, self.call) and name in bound(statement)):
                return place + 1
        return 0 if name in {each.name.value for each in find(self.host.function.params, cst.Param)} else None

    def is_settled(self, name: str, place: int) -> bool:
        settled = self.settled_from(name)
        return settled is not None and settled <= place

    def is_read_afterwards(self, name: str) -> bool:
        """Branches that run instead of the launch don't count."""
        taken = [each for each in self._branches if self._holds(each.body, self.call)]
        return any(
            each.value == name and self.host.runs_before(self.call, each) and not self._holds(self.call, each)
            for each in find(self.host.function, cst.Name)
            if not any(self._holds(branch.orelse, each) for branch in taken)
        )

    def is_in_another_launch(self, name: str) -> bool:
        """One that can run in the same call: not in another branch, nor behind a branch that returns."""
        calls = [each for each in find(self.host.function, cst.Call) if each is not self.call]
        others = [each for each in calls if isinstance(each.func, cst.Subscript) and name in read(each)]
        return any(not any(self._separates(branch, each) for branch in self._branches) for each in others)

    def grid_names(self) -> set[str]:
        """The variables that the grid is computed from."""
        names = read(grid_of(self.call))
        for assignment in reversed(self.assignments):
            if assignment.value and names & bound(assignment):
                names |= read(assignment.value)
        return names.union(*(read(each) for each in self._functions if each.name.value in names))

    def grid_reads(self, constant: str) -> bool:
        """Whether the grid is a function such as `lambda meta: (cdiv(n, meta["BLOCK"]),)`."""
        name = code(grid := grid_of(self.call))
        grids = [*(each for each in self._functions if each.name.value == name), *self.made(name)] or [grid]
        return all(
            isinstance(each, cst.Lambda | cst.FunctionDef) and f'["{constant}"]' in code(each).replace("'", '"')
            for each in grids
        )

    @cached_property
    def assignments(self) -> list[cst.Assign | cst.AnnAssign]:
        nodes = (node for statement in self._earlier() for node in walk(statement))
        return [node for node in nodes if isinstance(node, cst.Assign | cst.AnnAssign)]

    def made(self, name: str | None) -> list[cst.BaseExpression]:
        """What is assigned to the variable on the way."""
        return [each.value for each in self.assignments if each.value and name in bound(each)]

    @property
    def just_before(self) -> int:
        """Outside any `with` that holds nothing but the launch."""
        place = len(self.way) - 1
        while (
            place and isinstance(outer := self.way[place - 1], cst.With) and [*statements(outer)] == [self.way[place]]
        ):
            place -= 1
        return place

    def unused_name(self, *wishes: str) -> str:
        taken = mentioned(self.host.function)
        return next((wish for wish in wishes if wish not in taken), f"tuned_{wishes[0]}")

    @property
    def _branches(self) -> list[cst.If]:
        return find(self.host.function, cst.If)

    @property
    def _functions(self) -> list[cst.FunctionDef]:
        return [each for each in self.way if isinstance(each, cst.FunctionDef)]

    def _earlier(self, start: int = 0) -> Iterator[cst.BaseStatement]:
        return (each for each in self.way[start:] if not self._holds(each, self.call))

    def _is_left_alone(self, name: str, place: int) -> bool:
        """Whether nothing touches the variable between that place and the launch."""
        return self.is_settled(name, place) and not any(name in mentioned(each) for each in self._earlier(place))

    def _holds(self, outer: cst.CSTNode | None, inner: cst.CSTNode) -> bool:
        return any(each is outer for each in self.host.around(inner))

    def _separates(self, branch: cst.If, other: cst.Call) -> bool:
        if len(outside := [each for each in (self.call, other) if not self._holds(branch.body, each)]) != 1:
            return False
        returns_first = leaves(statements(branch)) and self.host.runs_before(branch, outside[0])
        return returns_first or self._holds(branch.orelse, outside[0])


def locate(sources: dict[str, str], launch: Launch) -> LaunchCode | None:
    functions, positions = _parsed(sources[launch.path])
    elsewhere = (each for path, source in sources.items() if path != launch.path for each in _parsed(source)[0])
    kernel = next((each for each in chain(functions, elsewhere) if each.name.value == launch.name), None)
    # Reversed, so that a nested function comes before the one around it.
    for function in reversed(functions):
        for call in find(function, cst.Call) if statements(function) else ():
            if isinstance(call.func, cst.Subscript) and positions[call].start.line == launch.line:
                flow = Kernel(launch.path, kernel, set()) if kernel else None
                return LaunchCode(Flow(launch.path, function), call, flow, positions)
    return None


@lru_cache(maxsize=4)
def _parsed(source: str) -> tuple[list[cst.FunctionDef], Mapping[cst.CSTNode, CodeRange]]:
    wrapper = MetadataWrapper(cst.parse_module(source), unsafe_skip_copy=True)
    return find(wrapper.module, cst.FunctionDef), wrapper.resolve(PositionProvider)


def _keys(made: cst.BaseExpression) -> list[object] | None:
    """None unless it is a new dictionary."""
    match made:
        case cst.Dict(elements=entries):
            keys = (each.key for each in entries if isinstance(each, cst.DictElement))
            return [each.evaluated_value for each in keys if isinstance(each, cst.SimpleString)]
        case cst.Call(func=cst.Name(value="dict"), args=arguments):
            return [each.keyword.value for each in arguments if each.keyword]
    return None
