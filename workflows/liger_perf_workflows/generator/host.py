"""The host's side of a generated op: a function for each pass, and what the autograd function does with them."""

import re
from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property, reduce
from textwrap import indent

from liger_perf_workflows.cases.formula import ALONG_A_ROW, LOAD, Formula, Kind, Port
from liger_perf_workflows.generator.expressions import Scope
from liger_perf_workflows.generator.kernels import KernelWriter
from liger_perf_workflows.generator.naming import Names
from liger_perf_workflows.generator.partial_sums import summing_code
from liger_perf_workflows.generator.passes import IN_A_KERNEL, PassPlan, Plans
from liger_perf_workflows.generator.primitives import ATOM, PRIMITIVES

DEVICE_GUARD = "device_context"
# A row of this many columns still fits a program's registers in backward.
_WIDEST_ROW, _ELEMENTS_OF_A_PROGRAM = 8192, 4096
# With no sum along a row, a program can take a part of several rows. That leaves fewer partial sums for each column.
_WIDEST_PART = 1024
_AS_ROWS = """
def _as_rows(tensor):
    rows = tensor.reshape(-1, tensor.shape[-1])
    return rows if rows.stride(1) == 1 else rows.contiguous()"""
_SETTINGS_WITH_SUMS = f"""
def _block_settings(n_cols):
    BLOCK_SIZE = min(triton.next_power_of_2(n_cols), {{}})
    # Narrow rows share a program, so that it still has enough loads in flight.
    BLOCK_ROWS = max({_ELEMENTS_OF_A_PROGRAM} // BLOCK_SIZE, 1)
    return BLOCK_ROWS, BLOCK_SIZE, BLOCK_ROWS * BLOCK_SIZE // 512"""
# One 16-byte load for each of 512 threads was fastest for every such op that was swept on an H100.
_SETTINGS_WITHOUT_SUMS = """
def _block_settings(n_cols):
    # A program has 4096 elements. It takes them from several rows where it would otherwise be partly empty.
    BLOCK_SIZE = 4096 if -n_cols % 4096 <= n_cols // 4 else min(triton.next_power_of_2(n_cols), 1024)
    return 4096 // BLOCK_SIZE, BLOCK_SIZE, 16"""
# `triton.cdiv` costs the host about as much as an allocation.
_ROW_BLOCKS, _COLUMN_BLOCKS = "(n_rows + BLOCK_ROWS - 1) // BLOCK_ROWS", "(n_cols + BLOCK_SIZE - 1) // BLOCK_SIZE"
# Rounded down: a few programs more than the GPU holds at once would start only when the others end.
_PROGRAMS = f"""
sm_count = 64
if {{0}}.device.type == "cuda":
    sm_count = torch.cuda.get_device_properties({{0}}.device).multi_processor_count
# Each program sums its own rows, and the parts are added afterwards. Atomics would make the result vary.
n_programs = min({_ROW_BLOCKS}, max(sm_count * 16 // (num_warps * n_blocks), 1))"""


@dataclass(frozen=True)
class GeneratedOp:
    formula: Formula
    op_name: str
    # The op's floats, in the order of its arguments.
    numbers: list[str]
    # Whether its file imports Liger's `device_context`. Autograd itself picks backward's device.
    picks_the_device: bool = False
    # Of its first input, if PyTorch computes something else for another number of them.
    axes: int | None = None
    # Of an op that Liger has, which asks `conditions` first, keeps its first input's shape and wants contiguous inputs.
    is_a_branch: bool = False
    # If no wider row is ever given to it.
    widest: int | None = None

    @property
    def library_functions(self) -> list[str]:
        nodes = {*self._plans.forward.in_the_kernel, *self._plans.backward.in_the_kernel}
        ops = (self.formula.nodes[each].op for each in nodes)
        return sorted({PRIMITIVES[op].library for op in ops if op in PRIMITIVES} - {""})

    @property
    def definitions(self) -> str:
        """The kernels, their helpers and the two functions that launch them."""
        writers = [each for each in self._writers if each.plan.roots]
        kernels = [kernel.source for each in writers for kernel in (each.main, each.for_wide_rows) if kernel]
        if any(self._is_by_column(index) for each in writers for index in each.plan.totals):
            kernels.append(summing_code(self._summing_function))
        widest = _WIDEST_ROW if any(each.plan.reductions for each in writers) else _WIDEST_PART
        has_sums = any(each.plan.reductions or each.plan.totals for each in writers)
        settings = _SETTINGS_WITH_SUMS.format(widest) if has_sums else _SETTINGS_WITHOUT_SUMS
        helpers = [settings] if self.is_a_branch else [_AS_ROWS, settings]
        return "\n\n\n".join([*kernels, *map(str.strip, helpers), self._forward(), self._backward()])

    @property
    def conditions(self) -> list[str]:
        """What the inputs must be, in the names of the arguments alone."""
        shape, parts = f"{self._main.name}.shape", len(self._main.nodes)
        meanings = {"shape": shape, "n_cols": f"({shape}[-1] // {parts})" if parts > 1 else f"{shape}[-1]"}
        return [re.sub(r"(?<![.\w])(shape|n_cols)\b", lambda its: meanings[its[1]], each) for each in self._needs]

    @property
    def forward_statements(self) -> list[str]:
        """For `forward(ctx, …)`. The outputs are then in their variables."""
        outputs, kept = [each.name for each in self.formula.outputs], self._kept
        frozen = [each for each in outputs if all(f"d_{each}" != its.name for its in self.formula.upstream)]
        return [
            f"{', '.join([*outputs, *self._sums])} = {self.op_name}_forward({', '.join(self._arguments)})",
            *[f"ctx.save_for_backward({', '.join(kept)})"] * bool(kept),
            *(f"ctx.{name}_shape, ctx.{name}_dtype = {name}.shape, {name}.dtype" for name in self._unread),
            *(f"ctx.{name} = {name}" for name in self.numbers),
            *[f"ctx.mark_non_differentiable({', '.join(frozen)})"] * bool(frozen),
        ]

    def backward_statements(self, upstream: dict[str, str]) -> list[str]:
        """For `backward(ctx, …)`, given the names of its arguments by output. Then `d_NAME` holds each gradient."""
        given = [upstream[each.name.removeprefix("d_")] for each in self.formula.upstream]
        passed = ", ".join(
            [*given, *["*ctx.saved_tensors"] * bool(self._kept), *(f"ctx.{name}" for name in self._noted)]
        )
        return [f"{', '.join(each.name for each in self._plans.backward.results)} = {self.op_name}_backward({passed})"]

    @cached_property
    def _plans(self) -> Plans:
        return Plans.of(self.formula)

    @cached_property
    def _names(self) -> Names:
        return Names(self.formula, self.numbers)

    @cached_property
    def _writers(self) -> tuple[KernelWriter, KernelWriter]:
        shared = self._names, self.op_name, not self.is_a_branch, self.widest is not None and self.widest <= _WIDEST_ROW
        forward = KernelWriter(self._plans.forward, *shared, frozenset(self._plans.saved_sums))
        return forward, KernelWriter(self._plans.backward, *shared)

    @property
    def _main(self) -> Port:
        return self.formula.inputs[0]

    @property
    def _needs(self) -> dict[str, str]:
        """Each condition on the inputs, with what to say if it fails."""
        needs = dict(_need(each, self._main, self.is_a_branch) for each in self.formula.inputs[1:])
        if self.axes:
            needs[f"len(shape) == {self.axes}"] = f"{self._main.name} must have {self.axes} axes"
        frozen = (each.name for each in self.formula.inputs if each.is_frozen)
        needs |= {f"not {name}.requires_grad": f"{name} gets no gradient" for name in frozen}
        if (parts := len(self._main.nodes)) > 1:
            needs[f"shape[-1] % {parts} == 0"] = f"the last axis must split into {parts} equal parts"
        return needs

    @property
    def _summing_function(self) -> str:
        return f"_{self.op_name}_sum_partials"

    def _is_by_column(self, total: int) -> bool:
        return self.formula.nodes[total].op == "column_total"

    @property
    def _arguments(self) -> list[str]:
        return [*(each.name for each in self.formula.inputs), *self.numbers]

    @property
    def _sums(self) -> list[str]:
        return list(map(self._names.of, self._plans.saved_sums))

    @property
    def _kept(self) -> list[str]:
        return [*(each.name for each in self._plans.saved_inputs), *self._sums]

    @property
    def _unread(self) -> list[str]:
        """The inputs of which backward needs only the shape and the dtype, so that they needn't stay in memory."""
        wanted = dict.fromkeys(each.name for each in (self._main, *self.formula.gradients))
        return [name for name in wanted if name not in self._kept]

    @property
    def _noted(self) -> list[str]:
        """What `ctx` holds beside tensors."""
        return [*(f"{name}_{each}" for name in self._unread for each in ("shape", "dtype")), *self.numbers]

    def _is_at_hand(self, plan: PassPlan, name: str) -> bool:
        return plan is self._plans.forward or name not in self._unread

    def _attribute(self, plan: PassPlan, name: str, attribute: str) -> str:
        return f"{name}{'.' if self._is_at_hand(plan, name) else '_'}{attribute}"

    def _on_the_device(self, plan: PassPlan) -> str:
        """A tensor that says which device the pass runs on."""
        return self._main.name if self._is_at_hand(plan, self._main.name) else self.formula.upstream[0].name

    def _forward(self) -> str:
        needs = () if self.is_a_branch else self._needs.items()
        checks = [f'assert {condition}, "{message}"' for condition, message in needs]
        layouts = {each.name: (each.shape, _dtype_code(each)) for each in self.formula.outputs}
        return self._function(self._writers[0], self._arguments, checks, layouts, self._sums)

    def _backward(self) -> str:
        plan = self._plans.backward
        parameters = [*(each.name for each in self.formula.upstream), *self._kept, *self._noted]
        shapes = {each.name: "shape" if each == self._main else f"{each.name}_shape" for each in self.formula.inputs}
        inputs = [each for each in self.formula.gradients if each.name not in (self._main.name, *self._unread)]
        noted = [f"{shapes[each.name]} = {each.name}.shape" for each in inputs]
        layouts = {
            f"d_{each.name}": (shapes[each.name], self._attribute(plan, each.name, "dtype"))
            for each in self.formula.gradients
        }
        return self._function(self._writers[1], parameters, noted, layouts, [])

    def _function(
        self,
        writer: KernelWriter,
        parameters: list[str],
        first: list[str],
        layouts: dict[str, tuple[str, str]],
        more: list[str],
    ) -> str:
        """`layouts` has each result's shape and dtype."""
        plan, main = writer.plan, self._main.name
        parts = f" // {len(self._main.nodes)}" * (len(self._main.nodes) > 1)
        lines = [f"shape = {self._attribute(plan, main, 'shape')}", f"n_cols = shape[-1]{parts}", *first]
        has_main = self._is_at_hand(plan, main)
        for port in dict.fromkeys([*[self._main] * has_main, *plan.loads([*plan.in_the_kernel, *plan.on_the_host])]):
            is_strided, is_read_here = writer.is_strided(port), port in plan.loads(plan.on_the_host)
            laid_out = (
                f"_as_rows({port.name})" if is_strided else f"{port.name}.contiguous(){'.view(-1)' * is_read_here}"
            )
            lines.append(f"{port.name} = {laid_out}")
        lines += ["n_rows = shape[:-1].numel()", *self._derived(plan), ""]
        for port in plan.stored:
            size, dtype = layouts[port.name]
            new = f"torch.empty({size}, dtype={dtype}, device={self._on_the_device(plan)}.device)"
            is_alike = self.is_a_branch and (size, dtype) == ("shape", f"{main}.dtype")
            lines.append(f"{port.name} = {f'torch.empty_like({main})' if is_alike else new}")
        dtypes = {port.nodes[0]: layouts[port.name][1] for port in plan.results if self._is_a_bare_total(plan, port)}
        lines += self._launches(writer, dtypes) if plan.roots else []
        scope = self._host_scope(plan)
        results = [
            port.name if port.kind in IN_A_KERNEL else _from_sums(scope, plan, port, *layouts[port.name], dtypes)
            for port in plan.results
        ]
        lines += [*scope.lines, f"return {', '.join([*results, *more])}"]
        return f"def {self.op_name}_{plan.name}({', '.join(parameters)}):\n{indent(chr(10).join(lines), '    ')}"

    def _is_a_bare_total(self, plan: PassPlan, port: Port) -> bool:
        """A gradient that is a sum by column which nothing else reads, and so is made in its own dtype."""
        total, *other_parts = port.nodes
        if plan is self._plans.forward or other_parts or total not in plan.totals or not self._is_by_column(total):
            return False
        return all(total not in plan.needed(list(each.nodes)) for each in plan.results if each != port)

    def _derived(self, plan: PassPlan) -> list[str]:
        symbols = [each for each in plan.symbols([*plan.in_the_kernel, *plan.on_the_host]) if each not in self.numbers]
        limit = f"torch.finfo({self._attribute(plan, self._main.name, 'dtype')})"
        return [
            f"{name} = abs({rest}) ** 0.5" if kind == "sqrt" else f"{name} = {limit}.{rest}"
            for name in symbols
            for kind, _, rest in [name.partition("_")]
        ]

    def _launches(self, writer: KernelWriter, dtypes: dict[int, str]) -> list[str]:
        """`dtypes` has the totals that aren't kept in float32."""
        plan, main = writer.plan, self._on_the_device(writer.plan)
        empty = f"torch.empty({{}}, dtype=torch.float32, device={main}.device)".format
        lines = [f"{self._names.of(each)} = {empty('n_rows')}" for each in plan.reductions if each in writer.saved]
        lines += ["BLOCK_ROWS, BLOCK_SIZE, num_warps = _block_settings(n_cols)", f"n_blocks = {_COLUMN_BLOCKS}"]
        lines += [_PROGRAMS.format(main)] * bool(plan.totals)
        sizes = {"column_total": "(n_programs, n_cols)", "total": "n_programs * n_blocks", "row_total": "n_programs"}
        lines += [
            f"{self._names.of(each)}_partial = {empty(sizes[self.formula.nodes[each].op])}" for each in plan.totals
        ]
        launches = writer.main.launch(f"({'n_programs' if plan.totals else _ROW_BLOCKS}, n_blocks)")
        if wide := writer.for_wide_rows:
            passed_on = [self._names.of(each) for each in plan.reductions if each not in writer.saved]
            lines += ["", "ROW_FITS = n_blocks == 1", *(f"{name} = None" for name in passed_on)]
            first = "\n".join([*(f"{name} = {empty('n_rows')}" for name in passed_on), wide.launch("(n_rows,)")])
            launches = f"if not ROW_FITS:\n{indent(first, '    ')}\n{launches}"
        for index in plan.totals:
            name, dtype = self._names.of(index), dtypes.get(index, "torch.float32")
            by_column = f"{self._summing_function}({name}_partial, {dtype})"
            launches += f"\n{name} = {by_column if self._is_by_column(index) else f'{name}_partial.sum(0)'}"
        is_guarded = self.picks_the_device and plan is self._plans.forward
        return [*lines, f"with {DEVICE_GUARD}({main}.device):\n{indent(launches, '    ')}" if is_guarded else launches]

    def _host_scope(self, plan: PassPlan) -> Scope:
        def leaf(index: int) -> str:
            node = self.formula.nodes[index]
            if node.op in ALONG_A_ROW:
                return f"{scope.text(node.args[0], ATOM)}.expand(n_cols).{node.op.removeprefix('row_')}()"
            if node.op != LOAD:
                return self._names.of(index)
            parts = len((port := plan.loads([index])[0]).nodes)
            piece = f"[{node.part}::{parts}]" if self.formula.interleaved else f".chunk({parts})[{node.part}]"
            return f"{node.text}{'.float()' * port.is_float}{piece * (parts > 1)}"

        scope = Scope(self.formula, self._names, leaf, is_triton=False)
        roots = [index for each in plan.results if each.kind not in IN_A_KERNEL for index in each.nodes]
        scope.expect(roots, [each for each in plan.on_the_host if each not in (*plan.totals, *plan.known)])
        return scope


def _from_sums(scope: Scope, plan: PassPlan, port: Port, shape: str, dtype: str, already_cast: Container[int]) -> str:
    parts = [scope.text(each, ATOM) for each in port.nodes]
    if port.nodes[0] in already_cast:
        return f"{parts[0]}.view({shape})"
    joined = f"torch.stack([{', '.join(parts)}], {int(scope.formula.interleaved)})" if parts[1:] else parts[0]
    # Autograd forbids changing a view that a custom function returns, and it adds to a gradient in place.
    is_borrowed = port.nodes[0] in plan.known or scope.formula.nodes[port.nodes[0]].op == LOAD
    is_shared = sum(each.nodes == port.nodes for each in plan.results) > 1
    copies = port in scope.formula.outputs or is_borrowed or is_shared
    return f"{joined}.view({shape}).to({dtype}{', copy=True' * copies})"


def _dtype_code(port: Port) -> str:
    dtypes = [f"{name}.dtype" for name in port.dtype_of] or ["torch.float32"]
    return reduce(lambda one, other: f"torch.promote_types({one}, {other})", dtypes)


def _need(port: Port, main: Port, keeps_its_shape: bool) -> tuple[str, str]:
    """PyTorch would broadcast another shape, and a kernel would read past its end."""
    same = "shape" if len(port.nodes) == len(main.nodes) else f"(*shape[:-1], {port.width})"
    condition, wanted = {
        Kind.TILE: (f"{port.name}.shape == {same}", f"a row for each row of {main.name}"),
        Kind.ROW: (f"{port.name}.shape == {port.shape}", "one value for each row"),
        Kind.COLUMN: (f"{port.name}.numel() == {port.name}.shape[-1] == {port.width}", "one value for each column"),
        Kind.SCALAR: (f"{port.name}.numel() == 1", "a single value"),
    }[port.kind]
    # PyTorch would give the result its further axes.
    condition += f" and {port.name}.dim() <= len(shape)" * (port.kind not in IN_A_KERNEL and not keeps_its_shape)
    return condition, f"{port.name} must have {wanted}"
