"""The formulas that may take a size's place. Each family is in order from modest to bold."""

from collections.abc import Callable
from dataclasses import dataclass

from liger_perf_workflows.lab.host_choices import Chosen

_FACTORS = (2, 4, 8, 16, 32)
_FLOORS = tuple(2**power for power in range(1, 17))
_DIVISORS = (128, 96, 80, 64, 56, 48, 40, 32, 28, 24, 20, 16, 14, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1)
# A product works on whole tiles, so a chunk that ends inside one wastes the rest.
_TILES = (128, 64, 32)


@dataclass(frozen=True)
class Formula:
    # With `{0}` for the variable.
    code: str
    value: Callable[[Chosen], int]
    grows: bool = True
    # For the code's comment, where the formula doesn't speak for itself.
    remark: str = ""


def families(sizes: list[str]) -> list[list[Formula]]:
    return [
        [_multiple(factor) for factor in _FACTORS],
        [_at_least(floor) for floor in _FLOORS],
        *([_with_share(size, divisor, tile) for divisor in _DIVISORS] for size in sizes for tile in _TILES),
    ]


def fraction(divisor: int) -> Formula:
    return Formula(f"max({{0}} // {divisor}, 1)", lambda chosen: max(chosen.value // divisor, 1), grows=False)


def _multiple(factor: int) -> Formula:
    return Formula(f"{factor} * {{0}}", lambda chosen: factor * chosen.value)


def _at_least(floor: int) -> Formula:
    return Formula(f"max({{0}}, {floor})", lambda chosen: max(chosen.value, floor))


def _with_share(size: str, divisor: int, tile: int) -> Formula:
    """A chunk's buffers grow with it and the op's other memory with that size, so the cost is a steady share."""
    share = size if divisor == 1 else f"{size} // {divisor}"
    return Formula(
        f"max({{0}}, ({{0}} + {share}) // {tile} * {tile})",
        lambda chosen: max(chosen.value, (chosen.value + chosen.sizes[size] // divisor) // tile * tile),
        remark=f"Adding {share} keeps their extra memory a steady share, and {tile} makes whole tiles.",
    )
