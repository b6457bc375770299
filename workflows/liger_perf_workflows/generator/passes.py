"""What each pass of a formula computes, loads and stores, and what is left to the host."""

import re
from dataclasses import dataclass
from functools import cached_property

from liger_perf_workflows.cases.formula import ACROSS_ROWS, ALONG_A_ROW, LOAD, NUMBER, Formula, Kind, Port

IN_A_KERNEL = (Kind.TILE, Kind.ROW)
SUMS = (*ALONG_A_ROW, *ACROSS_ROWS)


@dataclass(frozen=True)
class PassPlan:
    formula: Formula
    name: str
    results: list[Port]
    # The sums of an earlier pass, which are loaded and not made again.
    known: frozenset[int] = frozenset()

    def needed(self, roots: list[int], stop_at: tuple[str, ...] = ()) -> list[int]:
        """In order. Nothing behind a known sum, or behind one of those operators, is."""
        found = set(roots)
        for index in range(max(roots, default=-1), -1, -1):
            if index in found and index not in self.known and self.formula.nodes[index].op not in stop_at:
                found.update(self.formula.nodes[index].args)
        return sorted(found)

    @cached_property
    def stored(self) -> list[Port]:
        return [each for each in self.results if each.kind in IN_A_KERNEL]

    @cached_property
    def on_the_host(self) -> list[int]:
        roots = [index for each in self.results if each.kind not in IN_A_KERNEL for index in each.nodes]
        return self.needed(roots, ACROSS_ROWS)

    @cached_property
    def totals(self) -> list[int]:
        return self._own(self.on_the_host, ACROSS_ROWS)

    @cached_property
    def roots(self) -> list[int]:
        """What its kernel stores or adds up."""
        return [*(i for each in self.stored for i in each.nodes), *(self.formula.nodes[i].args[0] for i in self.totals)]

    @cached_property
    def in_the_kernel(self) -> list[int]:
        return self.needed(self.roots)

    @cached_property
    def reductions(self) -> list[int]:
        return self._own(self.in_the_kernel, ALONG_A_ROW)

    @cached_property
    def levels(self) -> list[list[int]]:
        """The reductions, in groups that one pass over a row can make."""
        depths: dict[int, int] = {}
        for index in self.reductions:
            before = self.needed(list(self.formula.nodes[index].args), ALONG_A_ROW)
            depths[index] = max((depths[each] + 1 for each in before if each in depths), default=0)
        return [[each for each, its in depths.items() if its == depth] for depth in sorted(set(depths.values()))]

    def loads(self, nodes: list[int]) -> list[Port]:
        names = {self.formula.nodes[each].text for each in nodes if self.formula.nodes[each].op == LOAD}
        return [each for each in (*self.formula.inputs, *self.formula.upstream) if each.name in names]

    def symbols(self, nodes: list[int]) -> list[str]:
        """The floats that these nodes name."""
        texts = (self.formula.nodes[each].text for each in nodes if self.formula.nodes[each].op == NUMBER)
        words = (word for text in texts for word in re.findall(r'(?<![\w".])[A-Za-z_]\w*(?![\w(])', text))
        return [each for each in dict.fromkeys(words) if each not in ("n_rows", "n_cols", "True", "False")]

    def _own(self, nodes: list[int], ops: tuple[str, ...]) -> list[int]:
        return [each for each in nodes if self.formula.nodes[each].op in ops and each not in self.known]


@dataclass(frozen=True)
class Plans:
    forward: PassPlan
    backward: PassPlan

    @classmethod
    def of(cls, formula: Formula) -> "Plans":
        forward = PassPlan(formula, "forward", formula.outputs)
        gradients = [each.model_copy(update={"name": f"d_{each.name}"}) for each in formula.gradients]
        # A sum over a parameter alone is as quickly made again, and the host may need it.
        rows = {index for each in formula.inputs if each.kind in IN_A_KERNEL for index in each.nodes}
        kept = [each for each in forward.reductions if rows.intersection(formula.reached_from([each]))]
        return cls(forward, PassPlan(formula, "backward", gradients, frozenset([*kept, *forward.totals])))

    @property
    def saved_sums(self) -> list[int]:
        return sorted(self.backward.known.intersection([*self.backward.in_the_kernel, *self.backward.on_the_host]))

    @property
    def saved_inputs(self) -> list[Port]:
        read = self.backward.loads([*self.backward.in_the_kernel, *self.backward.on_the_host])
        return [each for each in read if each in self.backward.formula.inputs]
