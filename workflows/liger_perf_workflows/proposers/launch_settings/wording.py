"""A clause as code, as a comment for the kernel's readers, and as a line of a table."""

import re
from collections.abc import Callable
from functools import partial

from liger_perf_workflows.judging import wording
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.lab.readings import Launch
from liger_perf_workflows.proposers.launch_settings.candidates import Setting
from liger_perf_workflows.proposers.launch_settings.fit import Clause
from liger_perf_workflows.proposers.launch_settings.knobs import Kind
from liger_perf_workflows.proposers.launch_settings.sites import Site

_CHANGES: dict[Kind, Callable[[int], str]] = {
    Kind.GRID: "grid ×{}".format,
    Kind.BLOCK: "blocks of {}".format,
    Kind.WARPS: partial(wording.counted, noun="warp"),
    Kind.STAGES: partial(wording.counted, noun="stage"),
    Kind.DEPTH: "{} loads in flight".format,
}


def shape_condition(clause: Clause) -> str:
    site, parts = clause.site, []
    if widths := clause.widths:
        parts.append(f"{widths.above} < {site.width_name} <= {widths.up_to}")
    if clause.least_rows:
        parts.append(f"{site.rows_name} >= {clause.least_rows} * {site.knobs[Kind.GRID].target}")
    return " and ".join(parts)


def setting_name(site: Site, setting: Setting) -> str:
    return f"{' and '.join(_CHANGES[kind](value) for kind, value in setting)} in {site.in_pass}"


def change(clause: Clause) -> str:
    where = "at widths" if clause.site.is_bound_by_width else f"where {clause.site.width_name} is"
    widths = f" {where} {clause.widths.above + 1}–{clause.widths.up_to}" if clause.widths else ""
    rows = f", from {clause.least_rows} rows for each multiprocessor" if clause.least_rows else ""
    return f"{setting_name(clause.site, clause.setting)}{widths}{rows}"


def comments(clause: Clause, before: Launch, after: Launch, machine: Machine) -> tuple[str, ...]:
    """Why the clause is there, from what changed in the compiled kernel."""
    setting = dict(clause.setting)
    model = re.search(r"\b[A-Z]{1,2}\d{2,3}\w*|RTX \w+", machine.gpu)
    gpu = model[0] if model else machine.gpu
    source = f"compiled for {gpu}, not timed" if machine.simulated else f"tuned on {gpu}"
    if Kind.GRID in setting:
        first = f"One program per SM is too few to hide memory latency ({source})."
        return (first, "The row minimum keeps per-program buffers small next to the inputs.")[
            : 1 + bool(clause.least_rows)
        ]
    if Kind.DEPTH in setting:
        reason = "Loading ahead hides memory latency"
    elif after.spill_bytes < before.spill_bytes:
        reason = "The default settings spill registers at these widths"
    elif after.possible_occupancy > before.possible_occupancy and after.registers < before.registers:
        reason = "Fewer registers per thread keep more warps resident"
    elif after.occupancy > before.occupancy:
        reason = "More resident warps hide memory latency"
    elif Kind.BLOCK not in setting and after.num_warps != before.num_warps:
        reason = f"{'More' if after.num_warps < before.num_warps else 'Fewer'} elements per thread run faster here"
    else:
        reason = "Faster than the default settings at these widths"
    return (f"{reason} ({source}).",)


def hypothesis(clause: Clause, before: Launch, after: Launch, label: str) -> str:
    return (
        f"At {label}, `{before.name}` has {before.registers} registers, spills {before.spill_bytes} bytes and fills "
        f"{before.occupancy:.0%} of the warp slots. With {change(clause)} it has {after.registers}, spills "
        f"{after.spill_bytes} and fills {after.occupancy:.0%}."
    )
