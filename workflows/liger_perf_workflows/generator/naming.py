"""A name for each of a formula's values: the source's own, or one that says what it is made from."""

import keyword
import re
from collections.abc import Iterable

from liger_perf_workflows.cases.formula import ACROSS_ROWS, LOAD, Formula, Kind, Node
from liger_perf_workflows.generator.primitives import PRIMITIVES

_OWN = """row rows cols mask row_mask col_mask start shape grid ctx torch triton tl math pow float range max min
nearbyint device_context sm_count n_rows n_cols n_programs n_blocks num_warps abs device dtype
BLOCK_ROWS BLOCK_SIZE ROW_FITS"""
_LIKE_OURS = re.compile(r"_(ptr|stride|acc|partial|new|shape|dtype)$|^(sqrt_n_|finfo_)")
_REDUCTIONS = {"row_sum": "sum_{}", "row_max": "max_{}", "row_min": "min_{}"}
_LONGEST, _NEAREST = 32, 4


def may_name_an_argument(name: str) -> bool:
    """Any other word may, with `_in` after it."""
    is_a_result = re.fullmatch(r"output(_\d+)?|d_\w+(?<!_in)", name)
    return _is_usable(name) and not is_a_result


def _is_usable(name: str) -> bool:
    is_ours = name in _OWN.split() or (_LIKE_OURS.search(name) and not name.endswith("_in"))
    return name.isidentifier() and not (keyword.iskeyword(name) or is_ours)


class Names:
    """They are given out as they are asked for, so that only values with a variable of their own take one."""

    def __init__(self, formula: Formula, numbers: Iterable[str]) -> None:
        self._formula, self._nodes, self._given = formula, formula.nodes, dict[int, str]()
        self._ports = {each.name: each for each in (*formula.inputs, *formula.upstream)}
        results = {each.name: each for each in formula.outputs} | {f"d_{each.name}": each for each in formula.gradients}
        self._taken = {*PRIMITIVES, *numbers, *self._ports, *results}
        for name, port in results.items():
            if len(port.nodes) == 1 and self._nodes[port.nodes[0]].op in (*PRIMITIVES, *ACROSS_ROWS):
                self._given.setdefault(port.nodes[0], name)

    def has_its_own(self, index: int) -> bool:
        return bool(self._nodes[index].name) or self._nodes[index].gradient_of is not None or index in self._given

    def of(self, index: int) -> str:
        node = self._nodes[index]
        if node.op == LOAD and len(self._ports[node.text].nodes) == 1:
            return node.text
        if index not in self._given:
            offers = self._offers(index)
            numbered = (f"{offers[-1]}_{number}" for number in range(2, len(self._taken) + 3))
            self._taken.add(name := next(each for each in (*offers, *numbered) if self._is_free(each)))
            self._given[index] = name
        return self._given[index]

    def _is_free(self, name: str) -> bool:
        return _is_usable(name) and name not in self._taken and not re.fullmatch("[A-Z_]+", name)

    def _offers(self, index: int) -> list[str]:
        node = self._nodes[index]
        own = [node.name.strip("_")] if node.gradient_of is None else [f"d_{self.of(node.gradient_of)}"]
        if node.op == LOAD:
            halves = ("even", "odd") if self._formula.interleaved else ("left", "right")
            return [*own, f"{node.text}_{halves[node.part] if len(self._ports[node.text].nodes) == 2 else node.part}"]
        stem = self._stem(index)[-_LONGEST:].strip("_")
        return [*own, *(pattern.format(stem) for pattern in self._patterns(node))]

    def _patterns(self, node: Node) -> list[str]:
        operands = [self._nodes[each] for each in node.args]
        if node.op == "mul" and node.args[0] == node.args[1]:
            return ["{}_squared"]
        if node.op == "mul" and any(each.op in ("rsqrt", "reciprocal") for each in operands):
            return ["normed_{}", "scaled_{}"]
        if node.op == "mul" and any(
            each.op == LOAD and self._ports[each.text].kind is Kind.COLUMN for each in operands
        ):
            return ["weighted_{}", "scaled_{}"]
        if node.op == "div" and operands[1].text == "n_cols" and operands[0].op == "row_sum":
            return ["mean_{}", "average_{}"]
        if node.op == "row_sum" and operands[0].op == "mul":
            return ["sum_of_squares" if len(set(operands[0].args)) == 1 else "{}_dot", "sum_{}"]
        if node.op in ("add", "sub") and self._stem(node.args[0]).startswith("d_"):
            return ["{}_total", "{}_so_far"]
        return [PRIMITIVES[node.op].name if node.op in PRIMITIVES else _REDUCTIONS.get(node.op, "total_{}")]

    def _stem(self, index: int) -> str:
        """Of the nearest value that has a name in the source. In backward, that is a gradient's."""
        found, waiting = list[str](), [index]
        while waiting and len(found) < _NEAREST:
            node = self._nodes[place := waiting.pop(0)]
            if node.gradient_of is not None:
                found.append(f"d_{self._stem(node.gradient_of)}")
            elif node.op == LOAD:
                found.append(self.of(place))
            elif node.name:
                found.append(node.name)
            else:
                waiting += [each for each in node.args[node.op == "where" :] if each not in waiting]
        return next((each for each in found if each.startswith("d_")), found[0] if found else "value")
