"""A variant keeps the names that others call, with their parameters."""

import ast
from collections.abc import Iterator


def changed_signatures(before: ast.Module, after: ast.Module, imported_elsewhere: set[str]) -> Iterator[str]:
    now = dict(_definitions(after.body))
    for name, parameters in _definitions(before.body):
        is_public = parameters is not None and not any(part.startswith("_") for part in name.split("."))
        if not is_public and name not in imported_elsewhere:
            continue
        if name not in now:
            yield f"removes `{name}`"
        elif now[name] != parameters:
            yield f"changes the parameters of `{name}`"


def _definitions(body: list[ast.stmt], owner: str = "") -> Iterator[tuple[str, str | None]]:
    """Each name with its parameters, or with None if it is a variable."""
    for node in body:
        match node:
            case ast.FunctionDef(name=name, args=args):
                yield owner + name, _parameters(args)
            case ast.ClassDef(name=name, body=members):
                yield owner + name, ""
                yield from _definitions(members, f"{owner}{name}.")
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                yield owner + name, None


def _parameters(args: ast.arguments) -> str:
    # Annotations are left out: a caller doesn't see whether a kernel's parameter is `tl.constexpr`.
    names = [[each.arg for each in group] for group in (args.posonlyargs, args.args, args.kwonlyargs)]
    defaults = [each and ast.unparse(each) for each in (*args.defaults, *args.kw_defaults)]
    return repr([names, defaults, bool(args.vararg), bool(args.kwarg)])
