"""Gathers the calls that a checkout's benchmark script and tests make to an op."""

import hashlib

from liger_perf_workflows import markdown
from liger_perf_workflows.cases import HALF_PRECISION, Argument, Case, Casebook, RecordedCalls, ScriptCases, TensorSpec
from liger_perf_workflows.experiments import RecordScript, RecordTests
from liger_perf_workflows.lab import ExperimentFailed, Lab
from liger_perf_workflows.naming import gate_file
from liger_perf_workflows.ties import learn_ties

# Where the script can't be recorded, a test's call is timed at about these sizes.
_STAND_IN_ELEMENTS = (2**23, 2**25)
_MOST_FLAGS_NAMED = 6


def record_casebook(lab: Lab, kernel: str) -> Casebook:
    try:
        script = lab.run(RecordScript(kernel=kernel))
    except ExperimentFailed as failure:
        recorded = lab.run(RecordTests(kernel=kernel))
        if not (tests := _studied(recorded.cases, recorded.cases)):
            cause = f"Neither Liger's benchmark script nor its tests call `{kernel}` on this runner. {failure}"
            raise ExperimentFailed(cause) from failure
        flipped = _studied(_with_other_flags(tests, []), tests)
        script = ScriptCases(own=_stand_ins(tests), failure=str(failure))
        return Casebook(script=script, tests=tests + flipped, untested=_untested(kernel, recorded))
    recorded = lab.run(RecordTests(kernel=kernel))
    tests = [_with_row_axis(test, script.own[0]) for test in recorded.cases]
    tests += _with_other_flags(tests, script.own)
    every = Casebook(script=script, tests=tests).every

    def studied(cases: list[Case]) -> list[Case]:
        return _studied([_unrepeated_as_in(tests, case) for case in cases], every)

    by_model = {model: studied(cases) for model, cases in script.by_model.items()}
    script = script.model_copy(update={"own": studied(script.own), "by_model": by_model})
    return Casebook(script=script, tests=_studied(tests, every), untested=_untested(kernel, recorded))


def _untested(kernel: str, recorded: RecordedCalls) -> str:
    if missed := recorded.missed_flags:
        named = ", ".join(map(markdown.code, missed[:_MOST_FLAGS_NAMED]))
        more = f" and {len(missed) - _MOST_FLAGS_NAMED} more" * (len(missed) > _MOST_FLAGS_NAMED)
        return f"`{gate_file(kernel)}` was too slow to record in full, so no case comes from its {named}{more}."
    if recorded.cases:
        return ""
    cause = f"can't be imported ({recorded.failure})" if recorded.failure else "makes no call of the op on this runner"
    return f"`{gate_file(kernel)}` {cause}, so only the script's flags and dtypes are tried."


def record_tests(lab: Lab, kernel: str) -> list[Case]:
    tests = lab.run(RecordTests(kernel=kernel)).cases
    return _studied(tests, tests)


def with_values(case: Case, tests: list[Case]) -> Case:
    """A dry run records the script's shapes without values, so they are borrowed from tests' calls."""
    if case.main.quantiles:
        return case
    # The most varied values first: some tests use all zeros.
    donors = sorted((test for test in tests if test.op == case.op), key=lambda test: -len(set(test.main.quantiles)))
    args = list(case.args)
    for donor in donors:
        for index, (arg, lent) in enumerate(zip(args, donor.resized(case.rows, case.width).args, strict=False)):
            if isinstance(arg, TensorSpec) and isinstance(lent, TensorSpec) and not arg.quantiles:
                args[index] = arg.model_copy(update=lent.model_dump(include={"quantiles", "unrepeated", "ascending"}))
    return case.model_copy(update={"args": tuple(args)})


def _studied(cases: list[Case], every: list[Case]) -> list[Case]:
    outlines = {op: [case.outline for case in every if case.op == op] for op in {case.op for case in cases}}
    return [
        case.model_copy(
            update={
                "ties": learn_ties(case.outline, outlines[case.op]),
                "source": hashlib.sha256(case.identity.encode()).hexdigest()[:6],
            }
        )
        for case in cases
    ]


def _unrepeated_as_in(tests: list[Case], scripted: Case) -> Case:
    """A script only times, so it may draw at random the indices that must not repeat. Tests make valid ones."""
    args, alike = list(scripted.args), [test for test in tests if test.op == scripted.op]
    for index, arg in enumerate(args):
        votes = [each.unrepeated for test in alike if isinstance(each := _argument(test, index), TensorSpec)]
        if isinstance(arg, TensorSpec) and len(arg.shape) > 1 and 2 * sum(votes) > len(votes):
            args[index] = arg.model_copy(update={"unrepeated": True})
    return scripted.model_copy(update={"args": tuple(args)})


def _with_other_flags(tests: list[Case], scripted: list[Case]) -> list[Case]:
    """A call for each flag that was seen at one value only: a test may set it after the first call, or never."""
    by_flag = {
        (test.op, index): test
        for test in sorted(tests, key=lambda test: (test.main.requires_grad, -test.main.elements))
        for index, arg in enumerate(test.args)
        if type(arg) is bool
    }
    return [
        test.with_argument(index, other).named(f"{test.origin}, with argument {index + 1} set to {other}")
        for (op, index), test in by_flag.items()
        for other in [not test.args[index]]
        if not any(case.op == op and _argument(case, index) is other for case in (*tests, *scripted))
    ]


def _argument(case: Case, index: int) -> Argument:
    return case.args[index] if index < len(case.args) else None


def _stand_ins(tests: list[Case]) -> list[Case]:
    def likeness_to_training(test: Case) -> tuple[bool, bool, int, int]:
        return test.main.requires_grad, test.main.dtype in HALF_PRECISION, test.width, len(test.tensors)

    test = max(tests, key=likeness_to_training)
    rows = (max(test.rows * elements // test.main.elements, 1) for elements in _STAND_IN_ELEMENTS)
    return [test.resized(rows=each).named("from a test") for each in rows]


def _with_row_axis(test: Case, scripted: Case) -> Case:
    """A test's longest axis may be one that other arguments depend on, such as channels."""
    dimensions, scripted_dimensions = len(test.main.shape), len(scripted.main.shape)
    batch_leads = scripted.row_axis == 0 and dimensions >= scripted_dimensions > 2
    alike = test.op == scripted.op and (dimensions == scripted_dimensions or batch_leads)
    return test.model_copy(update={"row_axis": scripted.row_axis}) if alike else test
