"""The models that a checkout patches, and the code that each patch may run. It only reads the sources."""

import ast
from contextlib import suppress

from liger_perf_workflows.liger.name_graph import Name, Package
from liger_perf_workflows.liger.paths import MODEL_FORWARDS, MONKEY_PATCH, TYPE_MAP, locate, ops_in


def patches_models(path: str) -> bool:
    return path == MONKEY_PATCH or path.startswith(MODEL_FORWARDS)


def patch_functions(package: Package) -> dict[str, str]:
    """By transformers' model type."""
    with suppress(SyntaxError, ValueError):
        for statement in ast.parse(package.by_path.get(MONKEY_PATCH, "")).body:
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)], value=ast.Dict() as table) if name == TYPE_MAP:
                    pairs = zip(table.keys, table.values, strict=True)
                    return {str(key.value): ast.unparse(its) for key, its in pairs if isinstance(key, ast.Constant)}
    return {}


def flags_of(package: Package, model_type: str) -> dict[str, bool]:
    """Of its patch function, with their defaults."""
    name = patch_functions(package)[model_type]
    for function in ast.parse(package.by_path[MONKEY_PATCH]).body:
        if isinstance(function, ast.FunctionDef) and function.name == name:
            pairs = zip(reversed(function.args.args), reversed(function.args.defaults), strict=False)
            constants = [(arg.arg, its.value) for arg, its in pairs if isinstance(its, ast.Constant)]
            return {flag: value for flag, value in reversed(constants) if isinstance(value, bool)}
    return {}


def run_by_patch(package: Package, model_type: str) -> set[Name]:
    function = patch_functions(package).get(model_type)
    return package.reached_from([(MONKEY_PATCH, function)]) if function else set()


def models_that_may_call(package: Package, kernel: str) -> list[str]:
    """Only a run shows whether one does with its default flags."""
    main = locate(kernel, package).main
    ops = {(main, op) for op in ops_in(package.by_path.get(main, ""))}
    functions = patch_functions(package).items()
    return [model_type for model_type, name in functions if ops & package.reached_from([(MONKEY_PATCH, name)])]
