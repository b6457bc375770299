"""Wins back host time for a rewrite that adds a launch: `triton.next_power_of_2` becomes plain arithmetic."""

import libcst as cst

from liger_perf_workflows.source.edits import Edits, commented
from liger_perf_workflows.source.op_files import KernelCall
from liger_perf_workflows.source.syntax import assignment, code

_NOTE = "# The next power of 2. Triton's function for it would add microseconds to each call."


def round_up_plainly(launch: KernelCall, edits: Edits) -> None:
    """Only for a size that is a constant of the kernel: `bit_length` makes torch.compile recompile for each value."""
    host, constants = launch.host, {launch.given(each) for each in launch.kernel.constants}
    noted = set()
    for call in host.calls("triton.next_power_of_2"):
        statement = host.statement(call)
        made = assignment(statement)
        if made and len(call.args) == 1 and {host[made[1]], host[call.args[0].value]} <= constants:
            plain = f"1 << (int({code(call.args[0].value)}) - 1).bit_length()"
            stands_alone = isinstance(host.parent(call), cst.Arg | cst.Assign) and not call.lpar
            edits.replace(call, plain if stands_alone else f"({plain})")
            noted.add(statement)
    for statement in noted:
        edits.change(statement, lambda old: commented(old, [_NOTE]))
