"""How the calls in a head's tests differ from those in its base's."""

from dataclasses import dataclass, field

from liger_perf_workflows.cases.case import Case, Settings, TensorSpec
from liger_perf_workflows.liger.affected_kernels import Sources
from liger_perf_workflows.regressions.commit_patches import can_take


@dataclass
class CallChanges:
    # With flags that the base's tests lack: those that the base's op takes too, and those that it doesn't.
    added: list[Case] = field(default_factory=list)
    new: list[Case] = field(default_factory=list)
    # By a flag's value that the head's tests no longer use, the base's calls with it.
    withdrawn: dict[str, list[Case]] = field(default_factory=dict)


def call_changes(kernel: str, base: Sources, head: Sources, old: list[Case], now: list[Case]) -> CallChanges:
    changes, known, lengths = CallChanges(), {case.flags for case in old}, {case.op: len(case.args) for case in old}
    for case in now:
        shortened = _without_defaults_after(case, lengths.get(case.op, len(case.args)))
        if shortened.flags not in known:
            fits = case.op in lengths and can_take(head, base, kernel, shortened)
            (changes.added if fits else changes.new).append(shortened if fits else case)
    used = {flag for case in now if not case.is_invented for flag in _flags(case)}
    for case in (each for each in old if any(each.op == its.op for its in now)):
        for _, name, value in _flags(case) - used:
            if any((op, other) == (case.op, name) for op, other, _ in used):
                changes.withdrawn.setdefault(f"{name}={value}", []).append(case)
    return changes


def _without_defaults_after(case: Case, length: int) -> Case:
    """The same call, where the arguments from that place on have their defaults."""
    rest = list(zip(case.parameters, case.args, strict=False))[length:]
    if case.wrapping or not rest or any(each.is_required or arg != each.default for each, arg in rest):
        return case
    return case.model_copy(update={"args": case.args[:length], "parameters": case.parameters[:length]})


def _flags(case: Case) -> set[tuple[str, str, str]]:
    named: list[tuple[str, object]] = [(case.name_of(index), arg) for index, arg in enumerate(case.args)]
    named += (case.wrapping.built_from or {}).items() if case.wrapping else ()
    return {
        (case.op, name, repr(arg))
        for name, arg in named
        if not isinstance(arg, TensorSpec | Settings | float) and type(arg) is not int
    }
