"""How each of a formula's operators on elements is written, in Triton and in PyTorch."""

from typing import NamedTuple

# How tightly an expression binds, as in Python.
COMPARISON, OR, AND, SUM, PRODUCT, SIGN, ATOM = range(7)


class Primitive(NamedTuple):
    triton: str
    pytorch: str
    # What a variable that holds it may be called, from its operand's name.
    name: str
    binds: int = ATOM
    # The function that it needs from the GPU's math library.
    library: str = ""

    def repeats(self, place: int) -> bool:
        return self.triton.count(f"{{{place}}}") > 1


def _function(name: str, triton: str) -> Primitive:
    return Primitive(
        f"{triton}({{0}})", f"torch.{name}({{0}})", f"{name}_{{}}", library="" if "." in triton else triton
    )


def _infix(symbol: str, name: str, binds: int) -> Primitive:
    return Primitive(f"{{0}} {symbol} {{1}}", f"{{0}} {symbol} {{1}}", name, binds)


_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_FROM_THE_LIBRARY = (
    "tanh expm1 log1p log2 log10 exp2 erf erfc rsqrt floor ceil tan atan asin acos sinh cosh asinh atanh"
)

PRIMITIVES: dict[str, Primitive] = {
    **{name: _function(name, f"tl.{name}") for name in ("abs", "exp", "log", "sqrt", "sigmoid", "sin", "cos")},
    **{name: _function(name, name) for name in _FROM_THE_LIBRARY.split()},
    **{name: _infix(symbol, f"{{}}_{name}", COMPARISON) for name, symbol in _COMPARISONS.items()},
    "add": _infix("+", "shifted_{}", SUM),
    "sub": _infix("-", "centered_{}", SUM),
    "mul": _infix("*", "scaled_{}", PRODUCT),
    "div": _infix("/", "normed_{}", PRODUCT),
    "logical_and": _infix("&", "{}_in_range", AND),
    "logical_or": _infix("|", "{}_outside", OR),
    "logical_not": Primitive("~{0}", "~{0}", "not_{}", SIGN),
    "neg": Primitive("-{0}", "-{0}", "neg_{}", SIGN),
    "reciprocal": Primitive("1.0 / {0}", "1.0 / {0}", "inv_{}", PRODUCT),
    "pow": Primitive("pow({0}, {1})", "torch.pow({0}, {1})", "power_of_{}", library="pow"),
    "round": Primitive("nearbyint({0})", "torch.round({0})", "rounded_{}", library="nearbyint"),
    "isnan": Primitive("{0} != {0}", "{0} != {0}", "{}_is_nan", COMPARISON),
    "sign": Primitive("tl.where({0} > 0, 1.0, tl.where({0} < 0, -1.0, 0.0))", "torch.sign({0})", "sign_{}"),
    "where": Primitive("tl.where({0}, {1}, {2})", "torch.where({0}, {1}, {2})", "masked_{}"),
    "to_float": Primitive("{0}.to(tl.float32)", "{0}.float()", "{}_float"),
    # `tl.maximum` would drop a NaN, which a training loop has to see.
    "maximum": Primitive("tl.where(({0} > {1}) | ({0} != {0}), {0}, {1})", "torch.maximum({0}, {1})", "max_{}"),
    "minimum": Primitive("tl.where(({0} < {1}) | ({0} != {0}), {0}, {1})", "torch.minimum({0}, {1})", "min_{}"),
    "at_least": Primitive("tl.where({0} < {1}, {1}, {0})", "torch.clamp({0}, min={1})", "clamped_{}"),
    "at_most": Primitive("tl.where({0} > {1}, {1}, {0})", "torch.clamp({0}, max={1})", "clamped_{}"),
}
