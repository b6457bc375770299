"""Writes a formula's values as statements. One that is used once, and has no name, stays inside its user."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from liger_perf_workflows.cases.formula import COLUMN_INDEX, NUMBER, Formula
from liger_perf_workflows.generator.naming import Names
from liger_perf_workflows.generator.primitives import AND, ATOM, COMPARISON, OR, PRIMITIVES, PRODUCT, SIGN, SUM

_LONGEST = 64


@dataclass
class Scope:
    """One block of statements, in a kernel or on the host."""

    formula: Formula
    names: Names
    # Writes the statements for a node that is no arithmetic, and gives the text that then stands for it.
    leaf: Callable[[int], str]
    is_triton: bool = True
    lines: list[str] = field(default_factory=list)
    _uses: Counter[int] = field(default_factory=Counter)
    _written: dict[int, tuple[str, int]] = field(default_factory=dict)

    def expect(self, roots: list[int], nodes: list[int]) -> None:
        """`nodes` are those that it will compute for the roots."""
        self._uses.update(roots)
        for node in (self.formula.nodes[each] for each in nodes):
            repeats = PRIMITIVES[node.op].repeats if node.op in PRIMITIVES and self.is_triton else lambda place: False
            self._uses.update(each for place, each in enumerate(node.args) for _ in range(1 + repeats(place)))

    def know(self, index: int, text: str) -> None:
        self._written[index] = text, ATOM

    def text(self, index: int, at_least: int = COMPARISON) -> str:
        if index not in self._written:
            self._written[index] = self._write(index)
        text, binds = self._written[index]
        return text if binds >= at_least else f"({text})"

    def _write(self, index: int) -> tuple[str, int]:
        node = self.formula.nodes[index]
        if node.op == NUMBER:
            # Triton makes a constant of a size of 1, and would then refuse to divide by 0.
            safe = re.sub(r"(?<=/ \()(n_cols|n_rows)(?= - )", r"tl.full((1,), \1, tl.float32)", node.text)
            return safe if self.is_triton else node.text, _binding(node.text)
        if node.op not in PRIMITIVES:
            return self.leaf(index) if node.op != COLUMN_INDEX else "cols", ATOM
        primitive = PRIMITIVES[node.op]
        # Floats round differently in another order, so the right operand keeps its brackets.
        least = [primitive.binds + place for place in (0, 1)] if primitive.binds != ATOM else [COMPARISON] * 3
        if primitive.binds in (AND, OR, COMPARISON) or node.op in ("maximum", "minimum", "at_least", "at_most"):
            least = [SUM, SUM]
        operands = [
            self.text(each, ATOM if node.op == "to_float" else least[place]) for place, each in enumerate(node.args)
        ]
        if node.op == "pow" and self.is_triton:
            # The library has no power of a float by an integer.
            operands = [f"{each}.0" if each.lstrip("-").isdigit() else each for each in operands]
        text = (primitive.triton if self.is_triton else primitive.pytorch).format(*operands)
        if not (self.names.has_its_own(index) or self._uses[index] > 1 or len(text) > _LONGEST):
            return text, primitive.binds
        self.lines.append(f"{self.names.of(index)} = {text}")
        return self.names.of(index), ATOM


def _binding(number: str) -> int:
    if " + " in number or " - " in number:
        return SUM
    return PRODUCT if " " in number else SIGN if number.startswith("-") else ATOM
