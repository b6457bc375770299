"""Finds how a traced constant follows from the op's numbers and sizes, from its values in several traces."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

Point = Mapping[str, float]
# Some constants have been through fp32.
_TOLERANCE = 3e-7
_SIZES = ("n_rows", "n_cols")


def depends_on(points: Sequence[Point], values: Sequence[float]) -> list[str]:
    """The first point is the base, and each other but the last differs from it in one name."""
    changed = (point for point, value in zip(points[1:-1], values[1:-1], strict=True) if not _is_same(value, values[0]))
    return list(dict.fromkeys(name for point in changed for name in point if point[name] != points[0][name]))


def fitted(points: Sequence[Point], values: Sequence[float]) -> str | None:
    """Python that gives each value at its point. A root is a name of its own, such as `sqrt_n_cols`."""
    if all(_is_same(each, values[0]) for each in values):
        return written(values[0])
    for form in _forms(points, values):
        for digits in range(1, 13):
            code = form(lambda number, digits=digits: float(f"{number:.{digits}g}"))  # type: ignore[misc]
            if all(gives(code, point, value) for point, value in zip(points, values, strict=True)):
                return code
    return None


def written(value: float) -> str:
    return repr(value) if math.isfinite(value) else f'{"-" * (value < 0)}float("{abs(value)}")'


def _forms(points: Sequence[Point], values: Sequence[float]) -> Iterator[Callable[[Callable[[float], float]], str]]:
    names, base, first = depends_on(points, values), points[0], values[0]
    moved = {
        name: next((p[name], v) for p, v in zip(points, values, strict=True) if p[name] != base[name]) for name in names
    }
    if not names or not all(map(math.isfinite, values)):
        return
    if all(first * value > 0 for _, value in moved.values()):
        halves = {name: round(2 * math.log(v / first) / math.log(at / base[name])) for name, (at, v) in moved.items()}
        factor = first / math.prod(
            math.copysign(abs(base[n]) ** (its / 2), base[n] if its // 2 % 2 else 1) for n, its in halves.items()
        )
        yield lambda rounded: _product(rounded(factor), halves)
    if len(names) == 1:
        name, (at, value) = names[0], moved[names[0]]
        slope = (value - first) / (at - base[name])
        yield lambda rounded: _line(rounded(slope), name, rounded(first - slope * base[name]))
        if first and value:
            inverse = (1 / value - 1 / first) / (at - base[name])
            shift = 1 / first / inverse - base[name]
            yield lambda rounded: f"{rounded(1 / inverse)} / ({_line(1, name, rounded(shift))})"


def _product(factor: float, halves: dict[str, int]) -> str:
    terms = [
        f" {'*' if its > 0 else '/'} {term}"
        for name, its in sorted(halves.items(), key=lambda each: -each[1])
        for term in [name] * min(abs(its) // 2, 4) + [f"sqrt_{name}"] * (its % 2)
    ]
    # The product of two sizes would overflow in 32 bits.
    needs_the_factor = abs(factor) != 1 or not terms or "/" in terms[0] or sum(t[3:] in _SIZES for t in terms) > 1
    return f"{factor}{''.join(terms)}" if needs_the_factor else "-" * (factor < 0) + "".join(terms)[3:]


def _line(slope: float, name: str, shift: float) -> str:
    return f"{_product(slope, {name: 2})} {'+' if shift >= 0 else '-'} {abs(shift)}"


def gives(code: str, point: Point, value: float) -> bool:
    scope = {**point, **{f"sqrt_{name}": abs(its) ** 0.5 for name, its in point.items()}}
    try:
        return _is_same(found := eval(code, scope), value) or math.isclose(found, value, rel_tol=_TOLERANCE)
    except ZeroDivisionError:
        return False


def _is_same(one: float, other: float) -> bool:
    return one == other or (one != one and other != other)
