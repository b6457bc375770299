"""Tidies a traced formula: each value once, no products with 1, and small powers as products."""

import math

from liger_perf_workflows.cases.formula import ACROSS_ROWS, NUMBER, Formula, Node, Port

_COMMUTES = ("add", "mul")
_LARGEST_UNROLLED_POWER = 4


class _Builder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._known: dict[object, int] = {}

    def node(self, node: Node) -> int:
        if (index := self._rewritten(node.op, node.args)) is None:
            key = node.op, tuple(sorted(node.args)) if node.op in _COMMUTES else node.args, node.text, node.part
            if (index := self._known.setdefault(key, len(self.nodes))) == len(self.nodes):
                self.nodes.append(node)
        if (kept := self.nodes[index]).args and not kept.name and kept.gradient_of is None:
            self.nodes[index] = kept.model_copy(update=node.model_dump(include={"name", "gradient_of"}))
        return index

    def _op(self, op: str, *args: int) -> int:
        return self.node(Node(op=op, args=args))

    def _number(self, value: float) -> int:
        return self.node(Node(op=NUMBER, text=repr(value)))

    def _literal(self, index: int) -> float | None:
        text = self.nodes[index].text
        return (
            float(text)
            if self.nodes[index].op == NUMBER and text.lstrip("-")[0].isdigit() and " " not in text
            else None
        )

    def _rewritten(self, op: str, args: tuple[int, ...]) -> int | None:
        first = self.nodes[args[0]] if args else None
        match op, *map(self._literal, args):
            case ("mul" | "div", _, 1) | ("add" | "sub", _, 0):
                return args[0]
            case ("mul", 1, _) | ("add", 0, _):
                return args[1]
            case ("mul", -1, None) | ("mul", None, -1):
                return self._op("neg", args[self._literal(args[0]) is not None])
            case ("neg", _) if first and first.op == "neg":
                return first.args[0]
            case ("add", _, _) if self.nodes[args[1]].op == "neg":
                return self._op("sub", args[0], self.nodes[args[1]].args[0])
            case ("neg", _) | ("add" | "sub", _, _) if total := self._common_total(args):
                # Each sum across the rows costs a buffer and a launch.
                return self._op(total, self._op(op, *(self.nodes[each].args[0] for each in args)))
            case ("add", _, _) if args[0] == args[1]:
                return self._op("mul", self._number(2.0), args[0])
            case ("sub", _, _) if factored := self._factored(*args):
                return factored
            case ("pow", None, float(exponent)):
                return self._power(args[0], exponent)
            case ("pow", float(base), None) if base > 0:
                return self._op("exp", self._op("mul", self._number(math.log(base)), args[1]))
            case ("maximum" | "minimum", _, _) if any(self.nodes[each].op == NUMBER for each in args):
                value, bound = sorted(args, key=lambda each: self.nodes[each].op == NUMBER)
                return self._op("at_least" if op == "maximum" else "at_most", value, bound)
        return None

    def _common_total(self, args: tuple[int, ...]) -> str:
        first, *others = (self.nodes[each].op for each in args)
        return first if first in ACROSS_ROWS and others in ([], [first]) else ""

    def _factored(self, left: int, right: int) -> int | None:
        """A difference that is taken before the product loses fewer digits."""
        one, other = self.nodes[left], self.nodes[right]
        shared = [each for each in one.args if each in other.args] if one.op == other.op == "mul" else []
        if not shared:
            return None
        rests = (each.args[each.args[0] == shared[0]] for each in (one, other))
        return self._op("mul", shared[0], self._op("sub", *rests))

    def _power(self, base: int, exponent: float) -> int | None:
        if exponent in (0, 1):
            return base if exponent else self._number(1.0)
        if abs(exponent) == 0.5:
            return self._op("sqrt" if exponent > 0 else "rsqrt", base)
        if not exponent.is_integer() or abs(exponent) > _LARGEST_UNROLLED_POWER:
            return None
        if exponent < 0:
            return self._op("reciprocal", self._op("pow", base, self._number(-exponent)))
        return self._op("mul", self._op("pow", base, self._number(exponent - 1)), base)


def simplified(formula: Formula) -> Formula:
    builder, places = _Builder(), dict[int, int]()
    for index, node in enumerate(formula.nodes):
        places[index] = builder.node(_pointing_at(node, places))
    tidy = _moved(formula, builder.nodes, places)
    ports = (*tidy.inputs, *tidy.outputs, *tidy.upstream, *tidy.gradients)
    kept = {old: new for new, old in enumerate(tidy.reached_from([each for port in ports for each in port.nodes]))}
    return _moved(tidy, [_pointing_at(tidy.nodes[old], kept) for old in kept], kept)


def _pointing_at(node: Node, places: dict[int, int]) -> Node:
    of = None if node.gradient_of is None else places.get(node.gradient_of)
    return node.model_copy(update={"args": tuple(places[each] for each in node.args), "gradient_of": of})


def _moved(formula: Formula, nodes: list[Node], places: dict[int, int]) -> Formula:
    def moved(ports: list[Port]) -> list[Port]:
        return [each.model_copy(update={"nodes": tuple(places[index] for index in each.nodes)}) for each in ports]

    groups = {name: moved(getattr(formula, name)) for name in ("inputs", "outputs", "upstream", "gradients")}
    return formula.model_copy(update={"nodes": nodes, **groups})
