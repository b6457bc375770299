"""What a machine can afford: a GPU takes real sizes, and Triton's interpreter only a few programs."""

import math
from dataclasses import dataclass

from liger_perf_workflows.cases.case import HALF_PRECISION, Case, Casebook
from liger_perf_workflows.cases.weight_matrices import weights_of
from liger_perf_workflows.lab.experiments import INTERPRETED_MULTIPROCESSORS
from liger_perf_workflows.lab.machine import Machine

FEW_ROWS = 3
# Even, since some ops take rows in pairs, and several for each of the interpreter's multiprocessors.
_SOME_ROWS = 6
_SHORT_AXIS, _FEW_CLASSES = 3, 129
_ENOUGH_ELEMENTS = 2**22
_MODEST_ELEMENTS = 2**27
_MOST_MAIN_ELEMENTS = 2**28
_MOST_CHUNKS = 130
_MOST_ELEMENTS, _MOST_ELEMENTS_INTERPRETED = 2**31, 2**23
_MOST_ROWS_INTERPRETED = 300
_MOST_OTHER_AXES_INTERPRETED = 64
# A kernel may launch a program for each row of a weight.
_MOST_CLASSES_INTERPRETED = 600
_WIDEST_INTERPRETED = 2**16


def other_axes(case: Case) -> int:
    return case.main.elements // (case.rows * case.width or 1) or 1


def elements(case: Case) -> int:
    return sum(spec.elements for spec in case.tensors)


def implied_elements(case: Case) -> int:
    """What the op likely computes between its inputs and its results: a product with a weight, or attention scores."""
    if not case.main.elements:
        return 0
    vectors = case.rows_in_all
    products = [vectors * weight.elements // case.width for weight in weights_of(case).values()]
    return max([vectors * case.rows * _is_attention(case), *products])


def modest(case: Case) -> Case:
    """With rows enough to fill the GPU, but not gigabytes of them."""
    case = case.resized(rows=min(case.rows, max(case.rows * _MODEST_ELEMENTS // case.main.elements, FEW_ROWS)))
    return within_means(case, _MODEST_ELEMENTS)


def within_means(case: Case, most: int = _MOST_MAIN_ELEMENTS) -> Case:
    """With rows cut until it implies at most that many elements."""
    if (implied := implied_elements(case)) <= most:
        return case
    share = math.sqrt(most / implied) if _is_attention(case) else most / implied
    return case.resized(rows=min(case.rows, max(int(case.rows * share), FEW_ROWS)))


def free_axes(case: Case) -> list[tuple[int, int]]:
    """Those that are neither rows nor width nor bound to an integer argument, such as a weight's vocabulary."""
    return [group.places[0] for group in (case.ties.others if case.ties else ()) if not group.divisors]


def _long_axes(case: Case) -> list[tuple[int, int]]:
    outline, longest = case.outline, {True: 2 * _SHORT_AXIS, False: _MOST_CLASSES_INTERPRETED}
    return [(arg, axis) for arg, axis in free_axes(case) if outline.sizes_of(arg)[axis] > longest[arg == outline.main]]


def _is_attention(case: Case) -> bool:
    """Queries, keys and values, each by batch and head."""
    return len(case.main.shape) == 4 and sum(spec.shape == case.main.shape for spec in case.tensors) >= 3


@dataclass(frozen=True)
class Sizing:
    machine: Machine
    casebook: Casebook

    @property
    def interpreted(self) -> bool:
        return self.machine.simulated

    @property
    def multiprocessors(self) -> int:
        return INTERPRETED_MULTIPROCESSORS if self.interpreted else self.machine.multiprocessors

    def affords(self, case: Case) -> bool:
        if self.interpreted:
            has_few_rows = case.rows * other_axes(case) <= _MOST_ROWS_INTERPRETED
            is_short = all(arg == case.outline.main for arg, _ in _long_axes(case))
            return has_few_rows and is_short and elements(case) <= _MOST_ELEMENTS_INTERPRETED
        return elements(case) <= _MOST_ELEMENTS and case.main.elements <= _MOST_MAIN_ELEMENTS

    def holds(self, case: Case) -> bool:
        """Whether it fits in memory, however long it would take."""
        most = _MOST_ELEMENTS_INTERPRETED * 4 if self.interpreted else _MOST_MAIN_ELEMENTS
        return max(elements(case), implied_elements(case)) <= most

    def runnable(self, case: Case) -> Case:
        return self.typed(self.scaled(case))

    def scaled(self, case: Case) -> Case:
        """A timed case, with as many rows for each multiprocessor as it has on the real GPU."""
        if not self.interpreted:
            return case
        rows = math.ceil(case.rows * INTERPRETED_MULTIPROCESSORS / self.machine.multiprocessors)
        thin = self.thinned(case)
        return thin.resized(rows=min(rows, max(_MOST_ROWS_INTERPRETED // other_axes(thin), 1)))

    def thinned(self, case: Case) -> Case:
        """Axes such as channels can't be shrunk safely, so where they are long a test's call takes the case's place."""
        tests = [test for test in self.casebook.tests if test.op == case.op]
        small = case.resized(rows=1)
        if not self.interpreted or (other_axes(case) <= _MOST_OTHER_AXES_INTERPRETED and self.affords(small)):
            return case
        if not tests:
            return case.resized(width=min(case.width, _WIDEST_INTERPRETED))
        test = min(tests, key=lambda test: (not test.main.requires_grad, abs(other_axes(test) - FEW_ROWS)))
        test = test if self.affords(test.resized(rows=1)) else self.light(test)
        widened = test.resized(width=case.width)
        return widened if self.affords(widened.resized(rows=1)) else test

    def shrunk(self, case: Case) -> Case:
        is_small = case.rows <= FEW_ROWS or case.main.elements <= 16 * case.width
        if not self.interpreted:
            return modest(case)
        return case if is_small and self.affords(case) else self.light(case)

    def light(self, case: Case, least_rows: int = 0) -> Case:
        """For what is tried many times over: little work, but several rows for each multiprocessor."""
        if self.interpreted:
            for arg, axis in _long_axes(case):
                case = case.with_size(arg, axis, _SHORT_AXIS if arg == case.outline.main else _FEW_CLASSES)
            rows = _SOME_ROWS if other_axes(case) <= 2 * _SHORT_AXIS else 2
        else:
            rows = min(4 * self.multiprocessors, _ENOUGH_ELEMENTS // case.width) // other_axes(case) // 2 * 2 + 2
            # An op that keeps each chunk's product to the input's size would take these rows one by one.
            if implied_elements(case) > rows * case.main.elements:
                rows = min(rows, _MOST_CHUNKS)
        return within_means(case.resized(rows=max(rows, least_rows)), _ENOUGH_ELEMENTS * 8)

    def half(self, case: Case) -> Case:
        return case.in_dtype("float16" if self.interpreted else "bfloat16")

    def typed(self, case: Case) -> Case:
        # Triton's interpreter computes garbage in bfloat16, without a word.
        return case.converted(HALF_PRECISION, "float32") if self.interpreted else case
