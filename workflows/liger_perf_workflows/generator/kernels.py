"""The Triton kernels of one pass.

The main kernel works on a block of rows and columns. Where a row fits one block, it makes the row's sums itself.
For a wider row, a kernel before it makes them in a loop. Sums across rows are left in one part for each program.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from textwrap import indent

from liger_perf_workflows.cases.formula import ACROSS_ROWS, ALONG_A_ROW, LOAD, Kind, Port
from liger_perf_workflows.generator.expressions import Scope
from liger_perf_workflows.generator.naming import Names
from liger_perf_workflows.generator.passes import IN_A_KERNEL, SUMS, PassPlan

_NEUTRAL = {"row_sum": "0.0", "row_max": '-float("inf")', "row_min": 'float("inf")'}
_WITHOUT_FUSION = ["# A fused multiply-add would round a value and its row's maximum apart.", "enable_fp_fusion=False,"]
_MASKS = {Kind.TILE: "mask", Kind.ROW: "row_mask", Kind.COLUMN: "col_mask"}


@dataclass(frozen=True)
class Kernel:
    name: str
    # By parameter, what the host passes.
    arguments: dict[str, str]
    constants: list[str]
    body: list[str]
    may_fuse: bool

    @property
    def source(self) -> str:
        parameters = [*self.arguments, *(f"{each}: tl.constexpr" for each in self.constants)]
        return f"@triton.jit\ndef {self.name}(\n{_block([f'{each},' for each in parameters])}\n):\n{_block(self.body)}"

    def launch(self, grid: str) -> str:
        passed = [*self.arguments.values(), *(f"{each}={each}" for each in (*self.constants, "num_warps"))]
        lines = [f"{each}," for each in passed] + _WITHOUT_FUSION * (not self.may_fuse)
        return f"{self.name}[{grid}](\n{_block(lines)}\n)"


@dataclass(frozen=True)
class KernelWriter:
    plan: PassPlan
    names: Names
    op_name: str
    takes_strides: bool
    rows_always_fit: bool
    # Those of its reductions that backward reads.
    saved: frozenset[int] = frozenset()

    @cached_property
    def main(self) -> Kernel:
        plan, scope = self.plan, self._scope(self.plan.roots, self.plan.in_the_kernel, in_a_loop=False)
        # What is the same for all rows is loaded before any loop over them.
        self._load_all(scope, [each for each in plan.in_the_kernel if self._port(each).kind not in IN_A_KERNEL])
        shared, scope.lines = scope.lines, []
        self._load_all(scope, plan.in_the_kernel)
        self._store_all(scope)
        columns = [
            "cols = tl.program_id(1) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)[None, :]",
            "col_mask = cols < n_cols",
            *shared,
        ]
        first = "start" if plan.totals else "tl.program_id(0).to(tl.int64) * BLOCK_ROWS"
        rows = [f"rows = {first} + tl.arange(0, BLOCK_ROWS)[:, None]{'.to(tl.int64)' * bool(plan.totals)}"]
        rows += ["row_mask = rows < n_rows", "mask = row_mask & col_mask", ""]
        body = self._around_a_loop([*rows, *scope.lines]) if plan.totals else [*rows, *scope.lines]
        buffers = [
            *(self.names.of(each) for each in plan.reductions if self.for_wide_rows or each in self.saved),
            *(f"{self.names.of(e)}_partial" for e in plan.totals),
        ]
        constants = ["BLOCK_ROWS", "BLOCK_SIZE", *["ROW_FITS"] * bool(self.for_wide_rows)]
        arguments = self._arguments(plan.in_the_kernel, plan.stored, buffers)
        return Kernel(
            f"_{self.op_name}_{plan.name}_kernel",
            arguments,
            constants,
            [*self._floats(plan.in_the_kernel), *columns, *body],
            self._may_fuse,
        )

    @cached_property
    def for_wide_rows(self) -> Kernel | None:
        if self.rows_always_fit or not self.plan.reductions:
            return None
        plan, body, nodes = self.plan, ["row = tl.program_id(0).to(tl.int64)"], self.plan.needed(self.plan.reductions)
        for level in plan.levels:
            body += ["", *self._looped(level)]
        arguments = self._arguments(nodes, [], [self.names.of(each) for each in plan.reductions])
        if not any("n_rows" in line for line in body):
            del arguments["n_rows"]
        name = f"_{self.op_name}_{plan.name}_wide_rows_kernel"
        body = [*self._floats(nodes), *body]
        return Kernel(name, arguments, ["BLOCK_SIZE"], body, self._may_fuse)

    def is_strided(self, port: Port) -> bool:
        """Whether the distance between its rows is an argument."""
        return self.takes_strides and port.kind is Kind.TILE and port not in self.plan.stored

    @property
    def _may_fuse(self) -> bool:
        return not any(each.op in ("row_max", "row_min") for each in self.plan.formula.nodes)

    def _store_all(self, scope: Scope) -> None:
        """What needs fewer of a row's sums goes first, so that its registers are free while they are made."""
        plan, statements = self.plan, list[tuple[int, str, str]]()
        for port in plan.stored:
            for part, index in enumerate(port.nodes):
                statements.append((index, f"tl.store({self._address(port, part)}, ", f", mask={_MASKS[port.kind]})"))
        for index in plan.totals:
            node = plan.formula.nodes[index]
            mask = "row_mask" if node.op == "row_total" else "mask"
            statements.append((node.args[0], f"{self.names.of(index)}_acc += tl.where({mask}, ", ", 0.0)"))
        waits = {index: len(set(plan.reductions).intersection(plan.needed([index]))) for index in plan.roots}
        for count in sorted(set(waits.values())):
            lines = [f"{start}{scope.text(index)}{end}" for index, start, end in statements if waits[index] == count]
            scope.lines += ["", *lines, *[""] * (count < max(waits.values()))]

    def _around_a_loop(self, statements: list[str]) -> list[str]:
        before, after = [], []
        for index in self.plan.totals:
            name, op = self.names.of(index), self.plan.formula.nodes[index].op
            before.append(
                f"{name}_acc = tl.zeros((BLOCK_ROWS, {1 if op == 'row_total' else 'BLOCK_SIZE'}), tl.float32)"
            )
            place, total = "tl.program_id(0)", f"tl.sum(tl.sum({name}_acc, axis=1), axis=0)"
            if op == "column_total":
                place, total = (
                    f"{place}.to(tl.int64) * n_cols + cols",
                    f"tl.sum({name}_acc, axis=0)[None, :], mask=col_mask",
                )
            place = f"{place} * tl.num_programs(1) + tl.program_id(1)" if op == "total" else place
            after.append(f"tl.store({name}_partial_ptr + {place}, {total})")
        loop = "for start in range(tl.program_id(0) * BLOCK_ROWS, n_rows, tl.num_programs(0) * BLOCK_ROWS):"
        return [*before, "", loop, _block(statements), "", *after]

    def _looped(self, level: list[int]) -> list[str]:
        nodes = self.plan.formula.nodes
        operands = [nodes[each].args[0] for each in level]
        scope = self._scope(operands, needed := self.plan.needed(operands, ALONG_A_ROW), in_a_loop=True)
        self._load_all(scope, needed)
        before, after = [], []
        for index in level:
            name, op, neutral = self.names.of(index), nodes[index].op, _NEUTRAL[nodes[index].op]
            before.append(f"{name}_acc = tl.full((BLOCK_SIZE,), {neutral}, tl.float32)")
            value = f"tl.where(mask, {scope.text(nodes[index].args[0])}, {neutral})"
            if op == "row_sum":
                scope.lines.append(f"{name}_acc += {value}")
            else:
                better = f"({name}_new {'>' if op == 'row_max' else '<'} {name}_acc) | ({name}_new != {name}_new)"
                scope.lines += [f"{name}_new = {value}", f"{name}_acc = tl.where({better}, {name}_new, {name}_acc)"]
            after += [f"{name} = {self._reduced(index, f'{name}_acc', 0)}", f"tl.store({name}_ptr + row, {name})"]
        loop = ["cols = start + tl.arange(0, BLOCK_SIZE)", "mask = cols < n_cols", *scope.lines]
        return [*before, "for start in range(0, n_cols, BLOCK_SIZE):", _block(loop), *after]

    def _scope(self, roots: list[int], nodes: list[int], in_a_loop: bool) -> Scope:
        def leaf(index: int) -> str:
            name = self.names.of(index)
            if index not in self.plan.reductions:
                scope.lines.append(f"{name} = {self._load(index, in_a_loop)}")
            elif not in_a_loop:
                self._reduce_or_load(scope, index)
            return name

        scope = Scope(self.plan.formula, self.names, leaf)
        computed = [
            each for each in nodes if each not in self.plan.known and not (in_a_loop and each in self.plan.reductions)
        ]
        scope.expect(roots, computed)
        return scope

    def _load_all(self, scope: Scope, nodes: list[int]) -> None:
        """First, so that the loads are in flight together."""
        for index in nodes:
            if self.plan.formula.nodes[index].op == LOAD or index in self.plan.known:
                scope.text(index)
        scope.lines.append("")

    def _port(self, index: int) -> Port:
        """Where a node would be loaded from."""
        if (op := self.plan.formula.nodes[index].op) == LOAD:
            return self.plan.loads([index])[0]
        kind = Kind.COLUMN if op == "column_total" else Kind.SCALAR if op in ACROSS_ROWS else Kind.ROW
        return Port(name=self.names.of(index) if op in SUMS else "", kind=kind, nodes=(index,), is_float=False)

    def _reduce_or_load(self, scope: Scope, index: int) -> None:
        node, name = self.plan.formula.nodes[index], self.names.of(index)
        lines = [f"{name} = tl.where(mask, {scope.text(node.args[0])}, {_NEUTRAL[node.op]})"]
        if (reduced := self._reduced(index, "{0}", 1)).count("{0}") == 1:
            lines = [f"{name} = {reduced.format(lines[0].partition(' = ')[2])}[:, None]"]
        else:
            lines.append(f"{name} = ({reduced.format(name)})[:, None]")
        lines += [f"tl.store({name}_ptr + rows, {name}, mask=row_mask)"] * (index in self.saved)
        if not self.rows_always_fit:
            lines = ["if ROW_FITS:", _block(lines), "else:", _block([f"{name} = {self._load(index, False)}"])]
        scope.lines += lines

    def _reduced(self, index: int, value: str, axis: int) -> str:
        nodes, node = self.plan.formula.nodes, self.plan.formula.nodes[index]
        reduced = f"tl.{node.op.removeprefix('row_')}({value}, axis={axis})"
        sums = (each for each in self.plan.reductions if nodes[each].op == "row_sum" and each > index)
        # `tl.max` drops a NaN. A later sum of exponentials of the same values brings it back.
        later = (self.plan.needed(list(nodes[each].args), SUMS) for each in sums)
        is_seen = any(nodes[its[-1]].op == "exp" and {index, node.args[0]} <= set(its) for its in later)
        if node.op == "row_sum" or is_seen:
            return reduced
        return f"{reduced} + tl.sum(tl.where({value} != {value}, {value}, 0.0), axis={axis})"

    def _load(self, index: int, in_a_loop: bool) -> str:
        node, port = self.plan.formula.nodes[index], self._port(index)
        address, mask = self._address(port, node.part), _MASKS.get(port.kind)
        if in_a_loop:
            address, mask = (
                re.sub(r"\brows\b", "row", address),
                "mask" if port.kind in (Kind.TILE, Kind.COLUMN) else None,
            )
        return f"tl.load({address}{f', mask={mask}, other=0' * bool(mask)}){'.to(tl.float32)' * port.is_float}"

    def _address(self, port: Port, part: int) -> str:
        columns = f"{f'{part} * ' * (part > 1)}n_cols + cols" if part else "cols"
        if self.plan.formula.interleaved and len(port.nodes) > 1:
            columns = f"{len(port.nodes)} * cols{f' + {part}' * bool(part)}"
        stride = f"{port.name}_stride" if self.is_strided(port) else port.width
        offsets = {Kind.TILE: [f"rows * {stride}", columns], Kind.ROW: ["rows"], Kind.COLUMN: [columns]}
        return " + ".join([f"{port.name}_ptr", *offsets.get(port.kind, [])])

    def _arguments(self, nodes: list[int], stored: list[Port], buffers: list[str]) -> dict[str, str]:
        arguments = {}
        for port in (*stored, *self.plan.loads(nodes)):
            arguments[f"{port.name}_ptr"] = port.name
            if self.is_strided(port):
                arguments[f"{port.name}_stride"] = f"{port.name}.stride(0)"
        known = [self.names.of(each) for each in nodes if each in self.plan.known]
        arguments |= {f"{name}_ptr": name for name in (*known, *buffers)}
        return (
            arguments
            | {"n_rows": "n_rows", "n_cols": "n_cols"}
            | {name: f"float({name})" for name in self.plan.symbols(nodes)}
        )

    def _floats(self, nodes: list[int]) -> list[str]:
        casts = [f"{name} = tl.full((1,), {name}, tl.float32)" for name in self.plan.symbols(nodes)]
        return ["# torch.compile passes a float as float64.", *casts, ""] if casts else []


def _block(lines: list[str]) -> str:
    return indent("\n".join(lines), "    ")
