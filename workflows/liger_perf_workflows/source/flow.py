"""Follows a function's assignments, and gives each of its expressions a value."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import ClassVar

import libcst as cst

from liger_perf_workflows.source.syntax import (
    BINDERS,
    assigned,
    children,
    code,
    find,
    mentioned,
    otherwise,
    simple,
    statements,
    walk,
)
from liger_perf_workflows.source.values import Value, parameter, unpacked, value

Variables = dict[str, Value]

_serial = count()


class Flow:
    # Methods that stand for a function of their owner.
    _FUNCTION_OF_METHOD: ClassVar[Mapping[str, str]] = {}

    def __init__(self, path: str, function: cst.FunctionDef) -> None:
        self.path, self.function, self.name = path, function, function.name.value
        self.parameters = [each.name.value for each in (*function.params.params, *function.params.kwonly_params)]
        self.values: dict[cst.CSTNode, Value] = {}
        self._parents = {child: node for node in walk(function) for child in children(node)}
        self._places = {node: place for place, node in enumerate(walk(function))}
        self._follow(statements(function), {name: parameter(name) for name in self.parameters})

    def calls(self, *ops: str) -> list[cst.Call]:
        return [each for each in find(self.function.body, cst.Call) if each in self.values and self[each].op in ops]

    def returned(self) -> list[Value]:
        return [self[each.value] for each in find(self.function, cst.Return) if each.value in self.values]

    def results(self) -> list[Value]:
        """What it returns, alone or in a tuple."""
        return [each for whole in self.returned() for each in (whole.args if whole.op == "Tuple" else [whole])]

    def reads(self, wanted: Value) -> list[cst.Name]:
        """The places where a variable is read while it holds that value, or may."""
        names = [each for each in find(self.function.body, cst.Name) if each in self.values]
        return [each for each in names if self[each] is wanted or wanted in self[each].alternatives]

    def parent(self, node: cst.CSTNode) -> cst.CSTNode:
        return self._parents[node]

    def around(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        """The node itself, then all that hold it, from the inside out."""
        yield node
        while node in self._parents:
            yield (node := self._parents[node])

    def statement(self, node: cst.CSTNode) -> cst.BaseStatement:
        inside_out = (each for each in self.around(node) if isinstance(each, cst.BaseStatement))
        return next(each for each in inside_out if isinstance(self._parents[each], cst.IndentedBlock))

    def neighbours(self, statement: cst.BaseStatement) -> list[cst.BaseStatement]:
        return list(cst.ensure_type(self._parents[statement], cst.IndentedBlock).body)

    def loops_around(self, node: cst.CSTNode) -> list[cst.CSTNode]:
        return [each for each in self.around(node) if isinstance(each, cst.For | cst.While) and each is not node]

    def first_operand(self, call: cst.Call) -> cst.BaseExpression:
        """The `x` of `tl.sum(x)` or of `x.sum()`."""
        is_method = self[call.func].op != "global"
        return cst.ensure_type(call.func, cst.Attribute).value if is_method else call.args[0].value

    def place(self, node: cst.CSTNode) -> int:
        return self._places[node]

    def runs_before(self, first: cst.CSTNode, second: cst.CSTNode) -> bool:
        """By their places in the source."""
        return self._places[first] < self._places[second]

    def rebound(self, start: cst.CSTNode, end: cst.CSTNode) -> set[str]:
        """The variables that are assigned or deleted from the start of one node up to the start of another."""
        nodes = [each for each, place in self._places.items() if self._places[start] <= place < self._places[end]]
        return {name for each in nodes if isinstance(each, BINDERS | cst.Del) for name in mentioned(each.target)}

    def unused_name(self, wish: str) -> str:
        taken = mentioned(self.function)
        return next(name for number in count(1) if (name := f"{wish}_{number}".removesuffix("_1")) not in taken)

    def __getitem__(self, node: cst.CSTNode) -> Value:
        return self.values[node]

    def _follow(self, block: Sequence[cst.CSTNode], variables: Variables) -> None:
        for statement in block:
            match statement:
                case cst.SimpleStatementLine(body=body) | cst.SimpleStatementSuite(body=body):
                    self._follow(body, variables)
                case cst.Assign(targets=targets, value=given):
                    result = self._evaluate(given, variables)
                    for each in targets:
                        self._bind(each.target, result, variables)
                case cst.AnnAssign(target=target, value=cst.BaseExpression() as given):
                    self._bind(target, self._evaluate(given, variables), variables)
                case cst.AugAssign(target=target, operator=operator, value=given):
                    both = self._evaluate(target, variables), self._evaluate(given, variables)
                    self._bind(target, value(type(operator).__name__.removesuffix("Assign"), *both), variables)
                case cst.If():
                    self._branch(statement, variables)
                case cst.For() | cst.While():
                    self._loop(statement, variables)
                case cst.BaseExpression():
                    self._evaluate(statement, variables)
                case _:
                    self._follow(list(children(statement)), variables)

    def _branch(self, branch: cst.If, variables: Variables) -> None:
        condition = self._evaluate(branch.test, variables)
        taken, other = dict(variables), dict(variables)
        self._follow([branch.body], taken)
        self._follow([branch.orelse] if branch.orelse else [], other)
        if leaves(statements(branch)) or leaves(otherwise(branch)):
            variables |= other if leaves(statements(branch)) else taken
            return
        for name in taken | other:
            first, second = taken.get(name) or other[name], other.get(name) or taken[name]
            variables[name] = first if first is second else value("either", first, second, condition)

    def _loop(self, loop: cst.For | cst.While, variables: Variables) -> None:
        before = {name: variables[name] for name in assigned(loop.body) & variables.keys()}
        index = value("index", self._evaluate(loop.iter if isinstance(loop, cst.For) else loop.test, variables))
        # The second round sees what the first left behind.
        for _ in range(2):
            if isinstance(loop, cst.For):
                self._bind(loop.target, index, variables)
            self._follow([loop.body], variables)
            variables |= {name: value("carried", first, variables[name]) for name, first in before.items()}

    def _bind(self, target: cst.BaseExpression, result: Value, variables: Variables) -> None:
        if isinstance(target, cst.Name):
            variables[target.value] = result
        elif isinstance(target, cst.Tuple | cst.List):
            for index, each in enumerate(target.elements):
                self._bind(each.value, unpacked(result, index, len(target.elements)), variables)
        else:
            self._evaluate(target, variables)

    def _evaluate(self, node: cst.CSTNode, variables: Variables) -> Value:
        self.values[node] = result = self._value_of(node, variables)
        return result

    def _value_of(self, node: cst.CSTNode, variables: Variables) -> Value:
        def of(*nodes: cst.CSTNode) -> list[Value]:
            return [self._evaluate(each, variables) for each in nodes]

        match node:
            case cst.Name(value=name):
                return variables.get(name) or value("global", text=name)
            case cst.Integer(value=text) | cst.Float(value=text) | cst.SimpleString(value=text):
                return value("literal", text=text)
            case cst.Attribute(value=owner, attr=cst.Name(value=name)):
                (held,) = of(owner)
                return value("global", text=f"{held.text}.{name}") if held.op == "global" else value(f".{name}", held)
            case cst.BinaryOperation(left=left, operator=operator, right=right):
                return value(type(operator).__name__, *of(left, right))
            case cst.Comparison(left=left, comparisons=[cst.ComparisonTarget(operator=cst.GreaterThan()) as only]):
                return value("LessThan", *of(only.comparator, left))
            case cst.Comparison(left=left, comparisons=[cst.ComparisonTarget() as only]):
                return value(type(only.operator).__name__, *of(left, only.comparator))
            case cst.IfExp(body=first, orelse=second, test=condition):
                return value("either", *of(first, second, condition))
            case cst.Tuple(elements=items) | cst.List(elements=items):
                return value("Tuple", *of(*(each.value if isinstance(each, cst.Element) else each for each in items)))
            case cst.Subscript(value=owner, slice=[cst.SubscriptElement(slice=cst.Index(value=index))]):
                return value("Subscript", *of(owner, index))
            case cst.Call():
                return self._call(node, variables)
        return value(type(node).__name__, *of(*children(node)))

    def _call(self, call: cst.Call, variables: Variables) -> Value:
        function, args = self._evaluate(call.func, variables), list[Value]()
        for each in call.args:
            given = self._evaluate(each.value, variables)
            if each.star == "*" and given.op == "Tuple":
                args += given.args
            elif each.star or (each.keyword and function.text not in ("tl.program_id", "tl.num_programs")):
                args.append(value("keyword", given, text=each.star or code(each.keyword or each)))
            else:
                args.append(given)
        op, owner = (function.text, ()) if function.op == "global" else (f"{function.op}()", function.args)
        if op == ".size()" and all(each.op != "keyword" for each in args):
            return value("Subscript", value(".shape", *owner), *args) if args else value(".shape", *owner)
        # Two tensors that are made alike are still two tensors.
        is_new = op.startswith(("torch.", ".new_")) or op == ".clone()"
        return value(self._FUNCTION_OF_METHOD.get(op, op), *owner, *args, text=str(next(_serial)) if is_new else "")


def leaves(block: Sequence[cst.BaseStatement]) -> bool:
    return bool(block) and isinstance(simple(block[-1]), cst.Return | cst.Raise)
