"""The number that the host scales one of a launch's results by, on each way through the code after the launch."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import libcst as cst

from liger_perf_workflows.source.flow import leaves
from liger_perf_workflows.source.op_files import KernelCall
from liger_perf_workflows.source.syntax import (
    assignment,
    code,
    find,
    mentioned,
    operand,
    otherwise,
    simple,
    statements,
    walk,
)
from liger_perf_workflows.source.tensors import is_number

Scaling = cst.BinaryOperation | cst.AugAssign | cst.Call

_SIGNS = {"Multiply": "*", "MultiplyAssign": "*", "mul": "*", "mul_": "*"}
_SIGNS |= {"Divide": "/", "DivideAssign": "/", "div": "/", "div_": "/"}
# Cheap, and the same before the launch. `.size(i)` is a subscript of the shape.
_PURE_CALLS = ("Subscript", ".numel()", "len", "int", "float", "min", "max", "math.sqrt")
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
    signs = set(ways.scalings.values())
    # A scaling can't go if another way reaches it with something else in the variable.
    is_shared = any(ways.later.intersection(host.around(each)) for each in ways.scalings)
    if number is None or len(signs) != 1 or is_shared:
        return None
    return Scaled(name, signs.pop(), number, list(ways.scalings), after)


@dataclass
class _Ways:
    launch: KernelCall
    name: str
    # With the sign of each.
    scalings: dict[Scaling, str] = field(default_factory=dict)
    # What some way runs after its first use of the variable.
    later: set[cst.BaseStatement] = field(default_factory=set)

    def number(self, block: Sequence[cst.BaseStatement]) -> str | None:
        end = next((place for place, each in enumerate(block, start=1) if leaves([each])), len(block))
        for place, statement in enumerate(block[:end]):
            rest = block[place + 1 : end]
            # The number may be one that can't be computed where the function leaves early.
            may_leave = any(isinstance(each, cst.Return | cst.Raise) for each in walk(statement))
            if self.name not in mentioned(statement) and not may_leave:
                continue
            if isinstance(statement, cst.If) and self._is_known(statement.test) and _has_blocks(statement):
                taken, other = (self.number([*each, *rest]) for each in (statements(statement), otherwise(statement)))
                if taken is None or other is None:
                    return None
                return taken if taken == other else f"{_nested(taken)} if {code(statement.test)} else {other}"
            self.later.update(rest)
            if (number := self._scaled_by(statement, rest)) is None:
                self.later.add(statement)
                return "1"
            return operand(number) if "\n" in code(number) else code(number.with_changes(lpar=(), rpar=()))
        return "1"

    def _scaled_by(self, statement: cst.BaseStatement, rest: Sequence[cst.BaseStatement]) -> cst.BaseExpression | None:
        """Also notes the scaling."""
        host, made = self.launch.host, assignment(statement)
        is_rebound = made is not None and made[0] == self.name
        names = find(made[1] if made and is_rebound else statement, cst.Name)
        uses = [each for each in names if each.value == self.name]
        if len(uses) != 1 or not simple(statement) or any(isinstance(each, _MAY_SKIP) for each in host.around(uses[0])):
            return None
        parent = host.parent(uses[0])
        match user := host.parent(parent) if isinstance(parent, cst.Attribute) else parent:
            case cst.AugAssign(target=target, operator=operator, value=number) if target is uses[0]:
                how, is_rebound = type(operator).__name__, True
            case cst.BinaryOperation(left=left, operator=operator, right=number) if left is uses[0]:
                how = type(operator).__name__
            case cst.BinaryOperation(left=number, operator=cst.Multiply(), right=right) if right is uses[0]:
                how = "Multiply"
            case cst.Call(func=cst.Attribute(value=owner, attr=cst.Name(how)), args=[cst.Arg(value=number)]) if (
                owner is uses[0]
            ):
                is_rebound |= how.endswith("_")
                if isinstance(host.parent(user), cst.Expr) and not how.endswith("_"):
                    return None
            case _:
                return None
        is_last_look = is_rebound or not any(self.name in mentioned(each) for each in rest)
        if how not in _SIGNS or not is_last_look or not is_number(host, host[number]) or not self._is_known(number):
            return None
        self.scalings[user] = _SIGNS[how]
        return number

    def _is_known(self, expression: cst.BaseExpression) -> bool:
        """It means the same before the launch, which a tensor that the kernel writes may not."""
        host = self.launch.host
        passed = {name for each in self.launch.kernel.writes for name in self._passed(each.pointer)}
        changed = host.rebound(self.launch.statement, expression) | passed
        are_pure = all(host[each].op in _PURE_CALLS for each in find(expression, cst.Call))
        return are_pure and not mentioned(expression) & changed

    def _passed(self, pointer: str | None) -> set[str]:
        return mentioned(given.value) if (given := self.launch.argument(pointer)) else set()


def _has_blocks(branch: cst.If) -> bool:
    return not find(branch, cst.SimpleStatementSuite)


def _nested(number: str) -> str:
    return f"({number})" if isinstance(cst.parse_expression(number), cst.IfExp) else number
