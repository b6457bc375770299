"""What an expression stands for, with every variable replaced by its definition.

Equal computations are the same object, so rules compare values and never names.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakValueDictionary

REDUCTIONS = {"tl.sum", "tl.max", "tl.min", "tl.argmax", "tl.argmin"}
BLOCK_MAKERS = {"tl.arange", "tl.zeros", "tl.full"}
# These return their first argument as it is.
HINTS = {"tl.multiple_of", "tl.max_contiguous"}
_CASTS = {".to()", ".cast()", "tl.cast", *HINTS}
_DTYPE = re.compile(r"tl\.(b?float|u?int)\w+")
_MAKE_A_FLOAT = {"Divide", "tl.exp", "tl.exp2", "tl.log", "tl.sqrt", "tl.rsqrt", "tl.sigmoid"}
_KEEP_THE_TYPE = {"Add", "Subtract", "Multiply", "UnaryOperation", "keyword", "carried", "tl.sum", "tl.abs"}


@dataclass(frozen=True, eq=False)
class Value:
    """`op` is an operator such as `Add`, a function such as `tl.load`, a `.method()`, an `.attribute`, or:

    - `parameter`, `global` or `literal`, with its `text`;
    - `keyword`: an argument passed by the name in `text`;
    - `either`: the values from two branches, and their condition;
    - `index`: a loop's variable, of what it iterates over;
    - `carried`: a variable that a loop changes, of its first value and a later one;
    - `unpacked`: one of a sequence's items, with `text` such as `0 of 2`.
    """

    op: str
    args: tuple["Value", ...]
    text: str

    @cached_property
    def parts(self) -> frozenset["Value"]:
        """Itself, and all that it is computed from."""
        return frozenset({self}).union(*(each.parts for each in self.args))

    @cached_property
    def is_block(self) -> bool:
        """One element for each lane, and not a scalar. It holds for kernels whose blocks have one axis."""
        if self.op in REDUCTIONS or self.op == ".dtype":
            return False
        if self.op in BLOCK_MAKERS:
            return self.given(0, "shape") is not value("Tuple")
        return any(each.is_block for each in self.args)

    @cached_property
    def is_float(self) -> bool:
        """Whether a kernel's code shows that it is no integer. A cast to a dtype that it isn't told hides nothing."""
        if self.op == "literal":
            return self.text[0] in ".0123456789" and not self.text.isdigit() and not self.text.startswith("0x")
        dtypes = [each.text for given in self.args for each in (given, *given.args[:1]) if _DTYPE.fullmatch(each.text)]
        if dtypes and self.op in (*_CASTS, *BLOCK_MAKERS):
            return "float" in dtypes[-1]
        followed = {"tl.where": self.args[1:], "tl.load": self.args[1:], "either": self.args[:2]}
        others = self.args if self.op in (*_CASTS, *_KEEP_THE_TYPE) else ()
        return self.op in _MAKE_A_FLOAT or any(each.is_float for each in followed.get(self.op, others))

    @property
    def bare(self) -> "Value":
        """Without its casts."""
        return self.args[0].bare if self.op in _CASTS else self

    @property
    def alternatives(self) -> list["Value"]:
        return [*self.args[0].alternatives, *self.args[1].alternatives] if self.op == "either" else [self]

    @property
    def sizes(self) -> list["Value"]:
        """Of a tensor made by a call such as `torch.empty` or `.view`, whether they are given in a tuple or one by one.

        Empty where a `*` hides their number.
        """
        own = self.args[self.op.startswith(".") :]
        given = [each for each in own if each.op != "keyword" or each.text == "*"]
        sizes = list(given[0].args) if [each.op for each in given] == ["Tuple"] else given
        return [] if any(each.op in ("keyword", "StarredElement") for each in sizes) else sizes

    def uses(self, *ops: str) -> bool:
        return any(part.op in ops for part in self.parts)

    def given(self, position: int | None, keyword: str = "") -> "Value | None":
        positional = dict(enumerate(each for each in self.args if each.op != "keyword"))
        named = (each.args[0] for each in self.args if (each.op, each.text) == ("keyword", keyword))
        return next(named, None if position is None else positional.get(position))

    def operands(self, op: str) -> list["Value"]:
        """The terms of a sum or the factors of a product, without their casts."""
        bare = self.bare
        return [leaf for each in bare.args for leaf in each.operands(op)] if bare.op == op else [bare]


_known: WeakValueDictionary[tuple[object, ...], Value] = WeakValueDictionary()


def value(op: str, *args: Value, text: str = "") -> Value:
    return _known.setdefault((op, args, text), Value(op, args, text))


def literal(number: int) -> Value:
    return value("literal", text=str(number))


def negative(number: int) -> Value:
    return value("UnaryOperation", value("Minus"), literal(number))


def parameter(name: str) -> Value:
    return value("parameter", text=name)


def program_id(axis: int) -> Value:
    return value("tl.program_id", literal(axis))


def unpacked(sequence: Value, index: int, count: int) -> Value:
    if sequence.op == "Tuple" and len(sequence.args) == count:
        return sequence.args[index]
    return value("unpacked", sequence, text=f"{index} of {count}")
