"""A variant keeps the names that others call, with their parameters."""

import ast
from collections.abc import Iterator

from liger_perf_workflows.coverage.statements import is_kernel


def changed_signatures(before: ast.Module, after: ast.Module, imported_elsewhere: set[str]) -> Iterator[str]:
    now, kernels = dict(_definitions(after.body)), {getattr(each, "name", "") for each in after.body if is_kernel(each)}
    for name, parameters in _definitions(before.body):
        is_public = parameters is not None and not any(part.startswith("_") for part in name.split("."))
        if not is_public and name not in imported_elsewhere:
            continue
        # With optional parameters at its end, its callers still work. Users call no Triton kernel themselves.
        may_grow = not is_public or name in kernels
        if name not in now:
            yield f"removes `{name}`"
        elif now[name] != parameters and not (may_grow and _extends(now[name] or [], parameters or [])):
            yield f"changes the parameters of `{name}`"


def _definitions(body: list[ast.stmt], owner: str = "") -> Iterator[tuple[str, list[str] | None]]:
    """Each name with its parameters, or with None if it is a variable."""
    for node in body:
        match node:
            case ast.FunctionDef(name=name, args=args):
                yield owner + name, _parameters(args)
            case ast.ClassDef(name=name, body=members):
                yield owner + name, []
                yield from _definitions(members, f"{owner}{name}.")
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                yield owner + name, None


def _parameters(args: ast.arguments) -> list[str]:
    # Annotations are left out: a caller doesn't see whether a kernel's parameter is `tl.constexpr`.
    def written(parameter: ast.arg, default: ast.expr | None) -> str:
        return parameter.arg + (f"={ast.unparse(default)}" if default else "")

    positional = [*args.posonlyargs, *args.args]
    defaults = [*[None] * (len(positional) - len(args.defaults)), *args.defaults]
    return [
        *map(written, positional, defaults),
        *["*"] * bool(args.vararg or args.kwonlyargs),
        *map(written, args.kwonlyargs, args.kw_defaults),
        *["**"] * bool(args.kwarg),
    ]


def _extends(new: list[str], old: list[str]) -> bool:
    return new[: len(old)] == old and all("=" in each for each in new[len(old) :])
