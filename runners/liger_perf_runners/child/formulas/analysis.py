"""Reads an op from its source: what it takes, what it computes, and whether Liger has it."""

import inspect
import math
import re
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import combinations, islice, permutations

import torch

from liger_perf_runners.child.experiments.trace import ceilings
from liger_perf_runners.child.formulas import loading, module_parts
from liger_perf_runners.child.formulas.deriving import Derivation, small_shape
from liger_perf_runners.child.formulas.example import Example, Shape, evaluated, following_the_shape
from liger_perf_runners.child.formulas.graph import Beyond
from liger_perf_runners.child.formulas.tracing import Screen
from liger_perf_runners.child.formulas.watching import attributes_of, course_of
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.cases.definition import PytorchVersion
from liger_perf_workflows.cases.formula import LOAD, NUMBER, Formula
from liger_perf_workflows.cases.module_op import ModuleOp
from liger_perf_workflows.generator.simplifying import simplified
from liger_perf_workflows.lab.formula_experiments import AnalyzeOp, OpAnalysis
from liger_perf_workflows.record import Refusal

_MOST_TRIES = 64
_MOST_ELEMENTS = 2**27
_MOST_NODES = 2000
_TEST_ROWS, _TEST_WIDTHS = ((2, 2, 8), (2, 3, 7), (2, 1, 3), (1, 1, 2)), (256, 123, 1024, 8200)
# They say only where the parameters are kept.
_STORAGE = ("device", "dtype")


def analyze_op(experiment: AnalyzeOp, task: ChildTask) -> OpAnalysis:
    source = experiment.source if isinstance(experiment.source, str) else loading.source_for(experiment.source)
    example = Example.of(loading.load(source, task.folder))
    shape = _runnable_shape(example)
    with loading.blaming("The op fails on its example's shapes"):
        example, outputs = _screened(example, shape)
    derivation, formula, obstacle = Derivation(example), None, ""
    try:
        formula = derivation.formula()
    except Beyond as beyond:
        obstacle = str(beyond)
    except (RuntimeError, ValueError, IndexError, AssertionError) as error:
        obstacle = f"It works only at its example's sizes: {str(error).partition(chr(10))[0][:200]}"
    if formula and len(formula.nodes) > _MOST_NODES:
        formula, obstacle = None, f"It has over {_MOST_NODES} operators."
    takes_any_axes = bool(formula and derivation.takes_any_axes(formula))
    op = ModuleOp(
        source=source,
        reference=module_parts.reference_of(source),
        parts=module_parts.parts_of(example.model_class),
        tensors=example.tensors,
        numbers=example.numbers,
        example_shape=example.shape,
        constructor_arguments=example.constructor,
        forward_arguments=example.forward,
        takes_any_axes=takes_any_axes,
        test_shapes=_test_shapes(example, takes_any_axes, derivation.parts) or [shape],
        outputs=outputs,
    )
    formula = formula and simplified(formula)
    return OpAnalysis(
        op=_with_fixed_arguments(op, derivation, formula),
        formula=formula,
        obstacle=obstacle,
        equals=_equals(example, shape, experiment.known),
        ceilings=ceilings() if experiment.with_ceilings and not task.simulated else None,
    )


def _runnable_shape(example: Example) -> Shape:
    """The smallest that the op takes."""
    shape = example.shape
    small = small_shape(len(shape))
    if found := next(
        (each for each in (small, (*small[:-1], shape[-1]), (2, *shape[1:]), shape) if _takes(example, each)), None
    ):
        if math.prod(found) > _MOST_ELEMENTS:
            raise Refusal(f"The op runs only on a large input, of shape {found}. Give it a smaller example.")
        return found
    # Its own error then says what is wrong.
    return small


def _takes(example: Example, shape: Shape) -> bool:
    with suppress(Exception), loading.WithoutValues():
        example.call(example.build(shape), example.drawn(shape), {})
        return len(shape) == len(example.shape) or len(shape) > 1
    return False


def _test_shapes(example: Example, takes_any_axes: bool, parts: int) -> list[Shape]:
    """Some rows and few; a width that needs masks, and one that takes several blocks. Or else the example's width."""
    axes = len(example.shape)
    counts = (3, 2, 4, 2) if takes_any_axes else (axes,) * 4
    leading = [rows[4 - count :] for rows, count in zip(_TEST_ROWS, counts, strict=True) if count <= 4]
    for widths in (_TEST_WIDTHS, (example.shape[-1] // parts,) * 4):
        shapes = [(*rows, width * parts) for rows, width in zip(leading, widths, strict=False)]
        if found := [each for each in shapes if _takes(example, each) and _weights_fit(example, each)]:
            return found
    return []


def _screened(example: Example, shape: Shape) -> tuple[Example, int]:
    """With the fewest tensors held to between 0 and 1 that keep its results finite. Also the number of outputs."""
    floats = [each.name for each in example.tensors if each.is_float]
    for shares in islice((each for n in range(len(floats) + 1) for each in combinations(floats, n)), _MOST_TRIES):
        held = replace(
            example, tensors=[each.model_copy(update={"is_a_share": each.name in shares}) for each in example.tensors]
        )
        model, tensors = held.build(shape), held.drawn(shape)
        leaves = [tensors[each.name].requires_grad_() for each in held.tensors if each.is_trained]
        # An op may work in place on what an earlier layer made.
        given = {
            each.name: tensors[each.name].clone() if each.role == "input" else tensors[each.name]
            for each in held.tensors
        }
        before = {name: its.detach().clone() for name, its in given.items()}
        held.set_numbers(model, {})
        attributes = attributes_of(model)
        # Some operators refuse values outside their domain.
        with suppress(RuntimeError) if len(shares) < len(floats) else nullcontext():
            with Screen() as screen:
                outputs = held.call(model, given, {})
            if not (ends := [each for each in outputs if each.requires_grad]):
                raise Refusal(f"The op isn't differentiable: no output has a gradient. {screen.last_place} loses it.")
            if changed := [name for name, its in given.items() if not torch.equal(its, before[name])]:
                raise Refusal(f"The op changes `{changed[0]}` in place, which a Liger module wouldn't.")
            if changed := [e for e, its in attributes_of(model).items() if attributes.get(e, ()) != its]:
                raise Refusal(f"The op keeps state: it sets `{changed[0]}`, which a kernel wouldn't.")
            gradients = torch.autograd.grad(ends, leaves, list(map(torch.ones_like, ends)), allow_unused=True)
            if all(each.isfinite().all() for each in (*outputs, *gradients) if each is not None):
                return held, len(outputs)
    raise Refusal("The op gives NaN or infinity on random inputs, and also on those between 0 and 1.")


def _weights_fit(example: Example, shape: Shape) -> bool:
    with loading.WithoutValues():
        state = dict((model := example.build(shape)).named_parameters()) | dict(model.named_buffers())
    return all(state[e.state_name].shape == evaluated(e.shape, shape) for e in example.tensors if e.role != "input")


def _with_fixed_arguments(op: ModuleOp, derivation: Derivation, formula: Formula | None) -> ModuleOp:
    """What the kernels don't take as an argument has to stay as it was traced."""
    values = {name: evaluated(its, op.example_shape) for name, its in op.constructor_arguments.items()}
    floats = {name: its for name, its in values.items() if type(its) is float}
    pinned = [each for each in op.numbers if formula and each.name in derivation.pinned]
    if formula:
        floats = {name: its for name, its in floats.items() if derivation.is_unmoved_by(name, its)}
        read = " ".join(each.text for each in formula.nodes if each.op in (LOAD, NUMBER)).replace("sqrt_", "")
        numbers = [each for each in op.numbers if each.name in re.findall(r"\w+", read)]
        op = op.model_copy(update={"numbers": numbers})
    names = set(op.argument_names)
    literals = {
        each.name: loading.literal(each.value) or "" for each in derivation.example.numbers if each.name not in names
    }
    fixed = {name: its for name, its in op.forward_arguments.items() if its not in names and its not in literals}
    return op.model_copy(
        update={
            "free_in_constructor": {n: its for n, its in floats.items() if all(its != each.value for each in pinned)},
            "fixed_in_constructor": {
                n: its
                for n, its in op.constructor_arguments.items()
                if "shape" not in its and n not in (*floats, *_STORAGE)
            },
            "fixed_in_forward": fixed
            | {each.access: literals[each.name] for each in pinned}
            | _fixed_attributes(derivation.example)
            | module_parts.packed_arguments_read_by(derivation.example.model_class.forward),
            "forward_arguments": {name: literals.get(its, its) for name, its in op.forward_arguments.items()},
        }
    )


def _fixed_attributes(example: Example) -> dict[str, str]:
    """Those that `forward` reads. The kernel has its sizes from its input, so the module's own have to be the same."""
    shapes = (example.shape, tuple(2 * its for its in example.shape))
    read = {each: course.attributes for each in shapes if (course := course_of(example, each, {}))}
    fixed = {}
    for access, written in read.get(example.shape, {}).items():
        values = {shape: evaluated(its.get(access, written), shape) for shape, its in read.items()}
        if (code := following_the_shape(values)) is None:
            raise Refusal(f"`{access}` follows from the op's sizes in a way that its module couldn't check.")
        fixed[access] = code if code == written else code.replace("shape[", f"{example.tensors[0].access}.shape[")
    return fixed


def _equals(example: Example, shape: Shape, known: PytorchVersion) -> list[str]:
    tensors = example.drawn(shape)
    given = [*tensors.values(), *(each.value for each in example.numbers)]
    with torch.no_grad():
        outputs = example.call(example.build(shape), tensors, {})

    def computes_it(code: str) -> bool:
        function = eval(f"({code})", {"torch": torch, "F": torch.nn.functional})
        needed = sum(each.default is each.empty for each in inspect.signature(function).parameters.values())
        for arguments in islice(permutations(given), _MOST_TRIES) if needed == len(given) else ():
            with suppress(Exception):
                theirs = function(*arguments)
                torch.testing.assert_close(list(theirs) if isinstance(theirs, tuple) else [theirs], outputs)
                return True
        return False

    return [op for op, code in known.functions.items() if computes_it(code)]
