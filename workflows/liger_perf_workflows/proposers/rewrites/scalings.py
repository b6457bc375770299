"""The number that the host scales one of a launch's results by, on each way through the code after the launch."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import libcst as cst

from liger_perf_workflows.proposers.rewrites.flow import leaves
from liger_perf_workflows.proposers.rewrites.project import KernelCall
from liger_perf_workflows.proposers.rewrites.syntax import (
    assignment,
    code,
    find,
    mentioned,
    operand,
    otherwise,
    simple,
    statements,
)
from liger_perf_workflows.proposers.rewrites.tensors import is_number

Scaling = cst.BinaryOperation | cst.AugAssign

_SIGNS: dict[type, str] = {cst.Multiply: "*", cst.MultiplyAssign: "*", cst.Divide: "/", cst.DivideAssign: "/"}
_MAY_SKIP = cst.IfExp | cst.BooleanOperation | cst.BaseComp | cst.Lambda


@dataclass(frozen=True)
class Scaled:
    name: str
    sign: str
    # Code that can run before the launch. It gives 1 for the ways that don't scale the result.
    number: str
    nodes: list[Scaling]
    # The statements that follow the launch.
    after: list[cst.BaseStatement]


def scaled_after(launch: KernelCall, name: str) -> Scaled | None:
    """None unless some way scales that variable, and then never sees it as it was."""
    host, statement, after = launch.host, launch.statement, list[cst.BaseStatement]()
    while True:
        beside = host.neighbours(statement)
        after += beside[beside.index(statement) + 1 :]
        if not isinstance(owner := host.parent(host.parent(statement)), cst.With):
            break
        statement = owner
    ways = _Ways(launch, name)
    number = ways.number(after) if owner is host.function and simple(launch.statement) else None
    signs = {_SIGNS[type(each.operator)] for each in ways.scalings}
    # A scaling can't go if another way reaches it with something else in the variable.
    is_shared = any(ways.later.intersection(host.around(each)) for each in ways.scalings)
    if number is None or len(signs) != 1 or is_shared:
        return None
    return Scaled(name, signs.pop(), number, list(dict.fromkeys(ways.scalings)), after)


@dataclass
class _Ways:
    launch: KernelCall
    name: str
    scalings: list[Scaling] = field(default_factory=list)
    # What some way runs after its first use of the variable.
    later: set[cst.BaseStatement] = field(default_factory=set)

    def number(self, block: Sequence[cst.BaseStatement]) -> str | None:
        for place, statement in enumerate(block):
            rest = [] if leaves([statement]) else block[place + 1 :]
            if self.name not in mentioned(statement) and not find(statement, cst.Return):
                continue
            if isinstance(statement, cst.If) and self._is_known(statement.test) and _has_blocks(statement):
                taken, other = (self.number([*each, *rest]) for each in (statements(statement), otherwise(statement)))
                if taken is None or other is None:
                    return None
                return taken if taken == other else f"{_nested(taken)} if {code(statement.test)} else {other}"
            self.later.update(rest)
            if (found := self._scaling(statement, rest)) is None:
                self.later.add(statement)
                return "1"
            self.scalings.append(found[0])
            return code(found[1].with_changes(lpar=(), rpar=())) if "\n" not in code(found[1]) else operand(found[1])
        return "1"

    def _scaling(
        self, statement: cst.BaseStatement, rest: Sequence[cst.BaseStatement]
    ) -> tuple[Scaling, cst.BaseExpression] | None:
        host, made = self.launch.host, assignment(statement)
        is_rebound = made is not None and made[0] == self.name
        names = find(made[1] if made and is_rebound else statement, cst.Name)
        uses = [each for each in names if each.value == self.name]
        if len(uses) != 1 or not simple(statement) or any(isinstance(each, _MAY_SKIP) for each in host.around(uses[0])):
            return None
        match user := host.parent(uses[0]):
            case cst.AugAssign(target=target, value=number) if target is uses[0]:
                is_rebound = True
            case cst.BinaryOperation(left=left, right=number) if left is uses[0]:
                pass
            case cst.BinaryOperation(left=number, operator=cst.Multiply()):
                pass
            case _:
                return None
        is_last_look = is_rebound or not any(self.name in mentioned(each) for each in rest)
        is_scaling = type(user.operator) in _SIGNS and is_number(host, host[number]) and self._is_known(number)
        return (user, number) if is_scaling and is_last_look else None

    def _is_known(self, expression: cst.BaseExpression) -> bool:
        """It means the same before the launch. A tensor's value may not, and a call may do anything."""
        host = self.launch.host
        passed = {name for each in self.launch.kernel.writes for name in self._passed(each.pointer)}
        changed = host.rebound(self.launch.statement, expression) | passed
        return not find(expression, cst.Call) and not mentioned(expression) & changed

    def _passed(self, pointer: str | None) -> set[str]:
        return mentioned(given.value) if (given := self.launch.argument(pointer)) else set()


def _has_blocks(branch: cst.If) -> bool:
    return not find(branch, cst.SimpleStatementSuite)


def _nested(number: str) -> str:
    return f"({number})" if isinstance(cst.parse_expression(number), cst.IfExp) else number
