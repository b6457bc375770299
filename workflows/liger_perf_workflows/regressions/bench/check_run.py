"""A verdict of `bench` as a check run."""

from liger_perf_workflows.regressions.bench import report
from liger_perf_workflows.regressions.records import Bench, Verdict
from liger_perf_workflows.workflow import CheckRun, Conclusion

_CONCLUSIONS: dict[Verdict, Conclusion] = {
    Verdict.FINE: "success",
    Verdict.FIX: "success",
    Verdict.SLOWER: "failure",
    Verdict.LESS_EXACT: "failure",
    Verdict.WRONG: "failure",
    # GitHub would count `neutral` as a pass, and a head whose tests hang is among these.
    Verdict.UNKNOWN: "action_required",
    Verdict.CHANGED: "action_required",
}


def check_run_of(result: Bench) -> CheckRun:
    conclusion, is_dry = _CONCLUSIONS[result.verdict], result.machine is not None and result.machine.simulated
    return CheckRun(
        base=result.base,
        head=result.head,
        conclusion="neutral" if is_dry and conclusion == "success" else conclusion,
        title=_title(result),
        may_be_accepted=result.verdict is Verdict.CHANGED,
        is_news=bool(result.kernels) or result.verdict is not Verdict.FINE,
    )


def _title(result: Bench) -> str:
    names = ", ".join(each.kernel for each in result.kernels if each.verdict is result.verdict)
    cost = ""
    if slowest := report.slowest_cell(result):
        kernel, cell = slowest
        cost = f"{kernel} {cell.metric} {cell.change:+.0%} at {cell.shape}{' under torch.compile' * cell.compiled}"
    if result.verdict is Verdict.SLOWER and slowest:
        return f"{'Slower' if slowest[1].is_time else 'More memory'}: {cost}"
    if result.faults:
        return f"Wrong: {result.faults[0]}"
    if result.verdict is Verdict.CHANGED and not names:
        return f"A public name is gone: {', '.join(result.withdrawn)}"
    if result.verdict is Verdict.UNKNOWN and not names:
        return f"Not covered: {', '.join(result.not_covered)}"
    if result.verdict is not Verdict.FINE:
        return f"{result.verdict.capitalize()}: {names}" + f"; {cost}" * bool(cost and result.verdict is Verdict.FIX)
    if result.machine is None:
        return "Fine: no code to judge"
    names = names or "the package imports"
    return f"Dry run, with nothing timed: {names}" if result.machine.simulated else f"Fine: {names}"
