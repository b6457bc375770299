"""The replacements that are worth trying on a class or a function of a model's."""

import ast
import inspect
import sys
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any

import torch

from liger_perf_runners.child.model_parts.recording import Call, switches_of
from liger_perf_workflows.cases.model_parts import Replacement
from liger_perf_workflows.options.values import snake_case
from liger_perf_workflows.patching.activations import activation_class, with_activation
from liger_perf_workflows.patching.copied_code import Copy, Unfit
from liger_perf_workflows.patching.templates import TEMPLATES, Template, filled, numbered

# A longer forward is a layer of attention or the like, which a patch shouldn't copy.
_MOST_STATEMENTS = 10
# Autograd forbids writing into a view that an op returns.
_A_COPY = ".clone()  # The model may write into it."
_NO_PART_OF_FORWARD = (*dir(torch.nn.Module), "reset_parameters")


def copy_of(function: Any) -> Copy:
    file = sys.modules[(function := inspect.unwrap(function)).__module__]
    imports = {name: _import_of(name, its, file) for name, its in vars(file).items()}
    return Copy(textwrap.dedent(inspect.getsource(function)), imports)


def name_for(kind: type, prefix: str) -> str:
    return f"{snake_case(kind.__name__.removeprefix(prefix))}_forward"


def for_function(function: Any, calls: list[Call]) -> Iterator[Replacement]:
    for template in TEMPLATES.functions:
        if arguments := _arguments(template, function, calls):
            parameters = ast.unparse(copy_of(function).function("").args)
            yield from (
                template.replacement(function.__name__, parameters, arguments, each) for each in template.choices({})
            )


def for_class(kind: Any, name: str, calls: list[Call], in_place: Any, is_written_into: bool) -> Iterator[Replacement]:
    """`in_place` is asked only if a template fits."""
    module = calls[0].module
    for template in TEMPLATES.modules:
        arguments = _arguments(template, kind.forward, calls)
        if not arguments or len(inspect.signature(kind.forward).parameters) != len(arguments) + 1:
            continue
        offers = {"float": _floats_of(module), "switch": [f"self.{each}" for each in switches_of(module)]}
        for choice in template.choices(offers):
            choice |= {"in_place": str(in_place())} if "$in_place" in template.body else {}
            choice |= {"result": _A_COPY * is_written_into} if "$result" in template.body else {}
            found = template.replacement(name, ", ".join(["self", *arguments]), arguments, choice)
            yield _with_a_way_out(found, template, kind, module, arguments)
    if (activations := activations_of(module)) and len(copy_of(kind.forward).function(name).body) <= _MOST_STATEMENTS:
        rewritten = (with_activation(copy_of(kind.forward), name, each, activations) for each in TEMPLATES.activations)
        yield from filter(None, rewritten)


def activations_of(module: Any) -> dict[str, str | None]:
    """Of a module with linear layers: by the code that names each, its key in `ACT2FN`."""
    if sum(isinstance(each, torch.nn.Linear) for each in module.children()) < 2:
        return {}
    found: dict[str, str | None] = {
        f"self.{name}": key for name, its in module.named_children() if (key := _key_of(its))
    }
    called = (
        ast.unparse(each.func)
        for each in ast.walk(ast.parse(copy_of(type(module).forward).source))
        if isinstance(each, ast.Call)
    )
    return found | {each: None for each in called if each.endswith((".silu", ".gelu"))}


def untried_branch(kind: Any, calls: list[Call]) -> str:
    """A setting that its methods branch on, and that isn't a flag which the probes flip."""
    flags = {f"self.{name}" for call in calls for name in switches_of(call.module)} | {"self.training"}
    for method in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(kind)))):
        if isinstance(method, ast.FunctionDef) and method.name not in ("__init__", "extra_repr", "reset_parameters"):
            for test in (each.test for each in ast.walk(method) if isinstance(each, ast.If | ast.IfExp)):
                nodes = list(ast.walk(test))
                names = {each.id for each in nodes if isinstance(each, ast.Name)}
                read = {ast.unparse(each) for each in nodes if isinstance(each, ast.Attribute)}
                if names == {"self"} and read - flags:
                    return ast.unparse(test)
    return ""


def _arguments(template: Template, function: Any, calls: list[Call]) -> list[str]:
    """The names of those that the op takes. Empty unless it fits every call."""
    signature, is_a_method = inspect.signature(function), calls[0].module is not None
    names = list(signature.parameters)[is_a_method:][: template.arguments]
    with suppress(AttributeError, TypeError, IndexError, NameError, SyntaxError):
        for call in calls:
            given = signature.bind(*[call.module] * is_a_method, *call.args, **call.kwargs).arguments
            if not eval(f"({filled(template.fits, numbered(names))})", dict(given)):
                return []
        return names
    return []


def _with_a_way_out(
    found: Replacement, template: Template, kind: Any, module: Any, arguments: list[str]
) -> Replacement:
    """The old forward runs where the template says so, and where a subclass overrides a method that it may call."""
    methods = (name for name, its in vars(kind).items() if inspect.isfunction(its) and name not in _NO_PART_OF_FORWARD)
    conditions = [f"type(self).{each} is not {kind.__name__}.{each}" for each in methods]
    if template.unless:
        if not (key := next(filter(None, map(_key_of, module.children())), None)):
            raise Unfit("It has no activation of transformers' own.")
        activation, constant = activation_class(key)
        conditions.insert(0, filled(template.unless, {"activation": activation, "0": arguments[0]}))
        helpers = [constant, *template.helpers]
        imports = [*found.imports, "from transformers.activations import ACT2FN"]
        found = found.model_copy(update={"imports": imports, "helpers": helpers, "settings": {"activation": key}})
    if not conditions:
        return found
    (head, _, body), old = found.source.partition("\n"), f"_plain_{found.name}"
    way_out = f"    if {' or '.join(conditions)}:\n        return {old}(self, {', '.join(arguments)})"
    return found.model_copy(
        update={
            "source": f"{head}\n{way_out}\n{body}",
            "imports": [*found.imports, f"from {kind.__module__} import {kind.__name__}"],
            "helpers": [*found.helpers, f"{old} = {kind.__name__}.forward"],
        }
    )


def _key_of(module: Any) -> str | None:
    from transformers.activations import ACT2CLS

    keys = [key for key, its in ACT2CLS.items() if its is type(module)]
    return keys[0] if keys and not list(module.parameters()) else None


def _floats_of(module: Any) -> list[str]:
    if attributes := [f"self.{name}" for name, its in vars(module).items() if type(its) is float]:
        return attributes
    nodes = ast.walk(ast.parse(copy_of(type(module).forward).source))
    return [repr(each.value) for each in nodes if isinstance(each, ast.Constant) and type(each.value) is float]


def _import_of(name: str, value: Any, file: ModuleType) -> str:
    if isinstance(value, ModuleType):
        return f"import {value.__name__}" + f" as {name}" * (name != value.__name__)
    home = str(getattr(value, "__module__", ""))
    is_at_home = home.startswith("transformers.") and getattr(sys.modules.get(home), name, None) is value
    return f"from {home if is_at_home else file.__name__} import {name}"
