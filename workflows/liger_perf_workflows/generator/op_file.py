"""A generated op as a file of Liger's `ops/`."""

from textwrap import indent

from liger_perf_workflows.cases.formula import Formula
from liger_perf_workflows.generator.host import DEVICE_GUARD, GeneratedOp


def library_imports(functions: list[str]) -> str:
    """Triton moved its math library in 3.0."""
    if not functions:
        return ""
    new, old = (
        "\n".join(f"    from triton.language.{at} import {each}" for each in functions)
        for at in ("extra.libdevice", "math")
    )
    return f"try:\n{new}\nexcept ImportError:\n{old}"


def op_file(
    formula: Formula,
    op_name: str,
    class_name: str,
    numbers: list[str],
    shared_helpers: str = "",
    axes: int | None = None,
) -> str:
    op = GeneratedOp(formula, op_name, numbers, picks_the_device=f"def {DEVICE_GUARD}(" in shared_helpers, axes=axes)
    outputs = [each.name for each in formula.outputs]
    arguments = [*(each.name for each in formula.inputs), *numbers]
    gradients = [f"d_{name}" if any(each.name == name for each in formula.gradients) else "None" for name in arguments]
    definitions = op.definitions
    forward = [*op.forward_statements, f"return {', '.join(outputs)}"]
    backward = [*op.backward_statements({name: f"d_{name}" for name in outputs}), f"return {', '.join(gradients)}"]
    methods = [
        f"@staticmethod\n{decorator}def {name}(ctx, {', '.join(parameters)}):\n{indent(chr(10).join(body), '    ')}"
        for name, decorator, parameters, body in (
            ("forward", "", arguments, forward),
            ("backward", "@torch.autograd.function.once_differentiable\n", [f"d_{n}" for n in outputs], backward),
        )
    ]
    function = f"class {class_name}(torch.autograd.Function):\n{indent((chr(10) * 2).join(methods), '    ')}"
    imports = [
        "import torch\nimport triton\nimport triton.language as tl",
        f"from liger_kernel.ops.utils import {DEVICE_GUARD}" * (f"with {DEVICE_GUARD}(" in definitions),
        library_imports(op.library_functions),
    ]
    return "\n\n\n".join(["\n\n".join(filter(None, imports)), definitions, function]) + "\n"
