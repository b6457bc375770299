"""Chooses the cases for a smoke test and for a full verification."""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from liger_perf_workflows.cases.case import Case, Casebook, distinct
from liger_perf_workflows.cases.twist import Twist
from liger_perf_workflows.cases.weight_matrices import weights_of
from liger_perf_workflows.coverage.places import Place
from liger_perf_workflows.judging.calls.sizing import (
    FEW_ROWS,
    Sizing,
    implied_elements,
    modest,
    other_axes,
    within_means,
)
from liger_perf_workflows.judging.calls.timed_shapes import Shapes
from liger_perf_workflows.judging.stress import stretches, training
from liger_perf_workflows.judging.stress.flag_groups import covering, flag_sets
from liger_perf_workflows.judging.stress.recipes import from_recipe, recipe
from liger_perf_workflows.judging.stress.thresholds import compared_values, compared_words, new_thresholds, thresholds
from liger_perf_workflows.judging.stress.twists import twisted
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.patch import Patch

_FLAG_SETS_WITH_EVERYTHING = 2
_MOST_ROWS_OF_A_SPARE = 2**17
_ROWS_COMPILED_BESIDE_WEIGHTS = 6


def smoke_cases(witnesses: list[Case], shapes: Shapes, casebook: Casebook, machine: Machine) -> list[Case]:
    """`witnesses` are timed cases on which the proposer expects its edit to run."""
    sizing = Sizing(machine, casebook)
    return [sizing.runnable(modest(case)) for case in witnesses or [shapes.headline]]


def sanitizer_cases(witnesses: list[Case], shapes: Shapes, casebook: Casebook, machine: Machine) -> list[Case]:
    """Few, since it is slow: each witness, and the same at odd sizes, where a lost mask shows."""
    smoke = smoke_cases(witnesses, shapes, casebook, machine)
    return distinct([case for base in smoke for case in (base, base.resized(base.rows | 1, stretches.odd_width(base)))])


@dataclass(frozen=True)
class Plan:
    witnesses: list[Case]
    shapes: Shapes
    casebook: Casebook
    machine: Machine
    patch: Patch
    # The file's other ops are left out, where the patch doesn't reach them. None stands for all.
    ops: frozenset[str] | None = None

    @cached_property
    def cases(self) -> list[Case]:
        """The likeliest to show a fault come first, and those that may cost a process its GPU last."""
        sizing, base = self._sizing, self._smoke[0]
        # The first case is run several times over, for the checks that need runs of their own.
        first = [base.resized(rows=min(base.rows, FEW_ROWS))] * sizing.interpreted
        planned = self._reproducible([*self._recorded(), *self._as_in_training(), *self._stretched()])
        planned = sorted(filter(sizing.affords, planned), key=lambda case: case.is_speculative)
        return distinct([*first, *self._smoke, *planned, *([] if base.wrapping else self._last())])

    def spares(self, gaps: Collection[Place]) -> list[Case]:
        """Too many or too slow to run, but for those that reach a part of the edit which the others didn't."""
        if not gaps:
            return []
        sizing, found = self._sizing, list[Case]()
        sizes = [size for size in thresholds(self.patch, sizing.multiprocessors) if size < _MOST_ROWS_OF_A_SPARE]
        for test in (sizing.typed(sizing.light(each)) for each in self._flag_sets):
            wide = [test.resized(FEW_ROWS, size) for size in (*(size + 1 for size in sizes), self._widest)]
            tall = [test.resized(size // other_axes(test) + 1, min(test.width, stretches.NARROW)) for size in sizes]
            for case in (each.named("at a threshold") for each in [*wide, *tall] if not test.wrapping):
                found += [case, sizing.half(case), *training.frozen_in_turn(case)]
            found += [*training.with_every_flag(test, sizing), *training.with_some_flags(test, sizing)]
        for case in (each for tests in self._covering.values() for each in self._on_other_axes(tests)):
            # The interpreter affords none of these, but may get through one whose weight has no gradient.
            found += [case, *training.frozen_in_turn(case)]
        for test in (sizing.typed(each) for tests in self._covering.values() for each in tests):
            if any(each.is_a_second_turn for each in gaps) and not test.wrapping:
                found += stretches.narrow_past_a_chunk(test)
            for case in training.with_words(test, compared_words(self.patch)):
                # What no test passes may never have met a backward.
                found += [case, twisted(case, Twist.ALL_FROZEN)]
        return distinct([*self.cases, *self._reproducible(filter(sizing.holds, found))])[len(self.cases) :]

    @property
    def taller(self) -> list[Case]:
        """For a dry run, whose other cases of a timed width have too few rows for a large chunk."""
        base, most = self._smoke[0], 2 * max(case.rows for case in self.shapes.regime)
        cases = stretches.past_a_chunk(base) if self._sizing.interpreted and not base.wrapping else []
        return self._reproducible(case for case in cases if case.rows <= most and self._sizing.holds(case))

    def with_parts_at_thresholds(self, parts: int) -> list[Case]:
        """Where a row is split, the code's thresholds are widths of a part."""
        sizing = self._sizing
        widths = [(size + more) * parts for size in thresholds(self.patch, sizing.multiprocessors) for more in (0, 1)]
        cases = (sizing.typed(self.cases[0].resized(FEW_ROWS, width)).named("at a threshold") for width in widths)
        return list(filter(sizing.affords, cases))

    @cached_property
    def _sizing(self) -> Sizing:
        return Sizing(self.machine, self.casebook)

    @cached_property
    def _smoke(self) -> list[Case]:
        return smoke_cases(self.witnesses, self.shapes, self.casebook, self.machine)

    @cached_property
    def _flag_sets(self) -> list[Case]:
        ops = dict.fromkeys(test.op for test in self.casebook.tests if self.ops is None or test.op in self.ops)
        return [each for op in ops for each in flag_sets([t for t in self.casebook.tests if t.op == op], self._sizing)]

    @cached_property
    def _covering(self) -> dict[str, list[Case]]:
        """By op: light calls among which each flag has every value."""
        by_op: dict[str, list[Case]] = {}
        for case in covering(self._flag_sets):
            by_op.setdefault(case.op, []).append(self._sizing.light(case))
        return by_op

    @property
    def _widest(self) -> int:
        return max(case.width for case in self.shapes.every)

    def _recorded(self) -> Iterator[Case]:
        sizing = self._sizing
        for test in map(sizing.light, self._flag_sets):
            yield from (sizing.half(test), stretches.odd(test.in_dtype("float32")))
        yield from (sizing.typed(sizing.shrunk(test)) for test in self._flag_sets)
        if sizing.thinned(self.shapes.headline).source != self.shapes.headline.source:
            # The script's PyTorch provider knows only the script's flags.
            yield sizing.typed(sizing.light(self.shapes.headline).resized(width=stretches.NARROW))
        for case in self.shapes.every:
            yield sizing.typed(sizing.thinned(case).resized(rows=FEW_ROWS) if sizing.interpreted else modest(case))

    def _as_in_training(self) -> Iterator[Case]:
        sizing, witnesses = self._sizing, [self._light_witness(case) for case in self._smoke]
        for tests in self._covering.values():
            for number, test in enumerate(tests):
                yield from training.with_every_flag(test, sizing)
                yield from training.with_some_flags(test, sizing) if number < _FLAG_SETS_WITH_EVERYTHING else ()
            yield from training.with_one_output(sizing.typed(tests[0]))
            yield from stretches.sizes_of_one(sizing.typed(tests[0]))
            yield from (
                case for test in tests if not test.wrapping for case in stretches.no_powers_of_two(sizing.typed(test))
            )
        # An edit may apply only at the sizes that were timed.
        for number, witness in enumerate(witnesses):
            yield from (sizing.half(witness), *training.with_every_flag(witness, sizing))
            yield from training.with_some_flags(witness, sizing) if number == 0 else ()
        yield from (twisted(witnesses[0], Twist.AROUND, value) for value in compared_values(self.patch))

    def _stretched(self) -> Iterator[Case]:
        sizing, base = self._sizing, self._smoke[0]
        if base.wrapping:
            return
        yield from map(stretches.odd, self._smoke)
        yield stretches.odd(sizing.half(base))
        yield base.resized(rows=1).named("one row")
        # Beside large weights the rows get cut, so the tests' small ones stand in for the cases of many rows.
        yield from stretches.many_rows(base, sizing) if implied_elements(base) <= base.main.elements else ()
        for op, tests in self._covering.items():
            for test in map(sizing.typed, tests):
                yield next(stretches.many_rows(test, sizing))
                # More rows than float16 can count.
                yield from [next(stretches.many_rows(test.in_dtype("float16"), sizing))] * (not sizing.interpreted)
                yield stretches.odd(within_means(_at_size_of(self._light_witness(base), test)))
            yield from self._on_other_axes(tests)
            for test in map(sizing.typed, tests if implied_elements(tests[0]) <= tests[0].main.elements else []):
                yield from training.across_blocks(test.resized(FEW_ROWS, self._wide_enough_for_blocks), sizing)
            if op != base.op:
                yield from stretches.around(sizing.typed(tests[0]), self.patch, self._widest, sizing)
        yield from stretches.block_edges(base, self._widest)
        yield from map(within_means, stretches.around(base, self.patch, self._widest, sizing))
        yield from map(within_means, stretches.hidden_shapes(base, self.patch.digest))

    def _on_other_axes(self, tests: list[Case]) -> Iterator[Case]:
        """A new threshold may be on a size such as the vocabulary, which the tests keep small."""
        sizing, sizes = self._sizing, new_thresholds(self.patch, self._sizing.multiprocessors)
        for number, test in enumerate(sizing.typed(each) for each in tests if not each.wrapping):
            yield from stretches.around_on_other_axes(test, sizes) if number == 0 else ()
            for witness in (each for each in self.witnesses or [self.shapes.headline] if each.op == test.op):
                yield from stretches.as_long_as(witness, test, sizes)

    def _last(self) -> Iterator[Case]:
        sizing, base = self._sizing, self._smoke[0]
        if not sizing.interpreted:
            # torch.compile unrolls a loop over chunks of rows, and a hundred products take it minutes.
            rows = max(_ROWS_COMPILED_BESIDE_WEIGHTS, self._rows_past_thresholds(base))
            short = base.resized(rows=min(rows, base.rows)) if weights_of(base) else base
            yield twisted(short, Twist.COMPILED).named("stretched")
            yield from stretches.far_apart(base, sizing)
        # Other widths and flags may launch other kernels, which are worth that much only if one loses 64 bits.
        if any(each.new_text.count("int64") < each.old_text.count("int64") for each in self.patch.files.values()):
            widest = max((test.width for test in self.casebook.tests), default=self._widest)
            for test in (sizing.typed(each) for tests in self._covering.values() for each in tests):
                for case in (test.resized(width=width) for width in (stretches.NARROW, test.width, widest)):
                    yield from self._reproducible(stretches.far_apart(case, sizing))

    @property
    def _wide_enough_for_blocks(self) -> int:
        """Just over two of the largest size that the source names, which is likely its largest block."""
        sizes = [size for size in thresholds(self.patch, self._sizing.multiprocessors) if size <= self._widest]
        return min(2 * max(sizes, default=self._widest) + stretches.NARROW, self._widest)

    def _light_witness(self, witness: Case) -> Case:
        return self._sizing.light(witness, least_rows=self._rows_past_thresholds(witness))

    def _rows_past_thresholds(self, witness: Case) -> int:
        """Enough for the patch's own thresholds, if the witness has them."""
        crossed = (size for size in new_thresholds(self.patch, self._sizing.multiprocessors) if size <= witness.rows)
        return min(max(crossed, default=0) + 2, witness.rows)

    def _reproducible(self, cases: Iterable[Case]) -> list[Case]:
        """Each as its recipe makes it, so that `verify --case` runs the very same."""
        return [
            from_recipe(recipe(case), self.casebook).model_copy(update=case.model_dump(include=_NOT_IN_A_RECIPE))
            if case.source
            else case
            for case in distinct(list(cases))
        ]


_NOT_IN_A_RECIPE = {"origin", "is_invented"}


def _at_size_of(witness: Case, test: Case) -> Case:
    """A test's flags and dtypes at a size that reaches the edit."""
    rows = math.ceil(witness.rows * other_axes(witness) / other_axes(test))
    return test.resized(rows=rows, width=witness.width)
