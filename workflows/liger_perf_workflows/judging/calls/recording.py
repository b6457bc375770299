"""Gathers the calls that a checkout's benchmark script and tests make to an op."""

import hashlib
from collections.abc import Sequence

from liger_perf_workflows.cases.case import (
    HALF_PRECISION,
    Argument,
    Case,
    Casebook,
    RecordedCalls,
    ScriptCases,
    TensorSpec,
)
from liger_perf_workflows.cases.size_relations import learn_ties
from liger_perf_workflows.judging.calls.crossed_flags import crossed_flags
from liger_perf_workflows.judging.calls.sizing import implied_elements
from liger_perf_workflows.lab.experiments import RecordScript, RecordTests
from liger_perf_workflows.lab.protocol import ExperimentFailed, Lab, OutOfTime
from liger_perf_workflows.liger.dependents import tests_calling
from liger_perf_workflows.liger.paths import locate, ops_in

# Where the script can't be recorded, a test's call is timed at about these sizes.
_STAND_IN_ELEMENTS = (2**23, 2**25)
# Many of them are never called with tensors, and every file would be read in vain.
_MOST_FILES_FOR_WRAPPERS = 4


class NoCalls(ExperimentFailed):
    """Nothing in the checkout calls the op on this runner."""


def record_casebook(lab: Lab, kernel: str, ops: list[str] | None = None) -> Casebook:
    """`ops` are what to look for in a wrapper or a backend. A kernel's are its subclasses of `Function`."""
    try:
        script = _record_script(lab, kernel)
    except OutOfTime:
        # Standing in for the script only when the machine is slow would make verdicts depend on its load.
        raise
    except ExperimentFailed as failure:
        recorded = _record_tests(lab, kernel, ops)
        if not (tests := _studied(recorded.cases, recorded.cases)):
            cause = f"Neither Liger's benchmark script nor its tests call `{kernel}` on this runner. {failure}"
            raise NoCalls(f"{cause} {recorded.failure}".strip()) from failure
        script = ScriptCases(own=_stand_ins(tests), failure=str(failure))
        return Casebook(script=script, tests=tests + _studied(crossed_flags(tests), tests))
    recorded = _record_tests(lab, kernel, ops)
    script = script.model_copy(update={"by_model": {}}) if _ignores_models(script) else script
    tests = [_with_row_axis(test, script.own[0]) for test in recorded.cases]
    every = Casebook(script=script, tests=tests).every

    def studied(cases: list[Case]) -> list[Case]:
        return _studied([_unrepeated_as_in(tests, case) for case in cases], every)

    by_model = {model: studied(cases) for model, cases in script.by_model.items()}
    script = script.model_copy(update={"own": studied(script.own), "by_model": by_model})
    untested = _untested(locate(kernel, lab).tests, recorded)
    return Casebook(script=script, tests=_studied(tests + crossed_flags(tests), every), untested=untested)


def with_model(casebook: Casebook, model: str, calls: Sequence[Case]) -> Casebook:
    """With one more model in its registry."""
    named = [_with_row_axis(call, casebook.script.own[0]).named(model) for call in calls]
    studied = sorted(_studied(named, [*casebook.every, *named]), key=lambda case: case.main.elements)
    script = casebook.script.model_copy(update={"by_model": casebook.script.by_model | {model: studied}})
    return casebook.model_copy(update={"script": script})


def record_tests(lab: Lab, kernel: str) -> list[Case]:
    tests = _record_tests(lab, kernel, None).cases
    return _studied(tests, tests)


def _record_script(lab: Lab, kernel: str) -> ScriptCases:
    if not (script := locate(kernel, lab).script) or not lab.files(script):
        raise ExperimentFailed("It has no benchmark script.")
    return lab.run(RecordScript(kernel=kernel))


def _ignores_models(script: ScriptCases) -> bool:
    """Its calls are then no model's. One model alone may be its default."""
    own = [case.identity for case in script.own]
    return len(script.by_model) > 1 and all([case.identity for case in its] == own for its in script.by_model.values())


def _record_tests(lab: Lab, kernel: str, ops: list[str] | None) -> RecordedCalls:
    names = ops or ops_in(lab.read(locate(kernel, lab).main))
    files = tests_calling(lab, kernel, names)[: _MOST_FILES_FOR_WRAPPERS if ops else None]
    return lab.run(RecordTests(kernel=kernel, files=files, ops=ops))


def _untested(file: str, recorded: RecordedCalls) -> str:
    if recorded.failure:
        return f"`{file}` can't be imported ({recorded.failure}), so its flags and dtypes can't be tried."
    return "" if recorded.cases else "No test calls the op on this runner, so only the script's flags could be tried."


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
    studied = [
        case.model_copy(
            update={
                "ties": learn_ties(case.outline, outlines[case.op]),
                "row_axis": case.outline.row_axis,
                "source": hashlib.sha256(case.identity.encode()).hexdigest()[:6],
            }
        )
        for case in cases
    ]
    return [case for case in studied if case.point or _has_valid_labels(case)]


def _has_valid_labels(case: Case) -> bool:
    """A test of the op's own checks passes it a class that doesn't exist."""
    largest = (case.outline.largest[index] for index in case.ties.labels) if case.ties else ()
    return all(each < case.width or each in case.outline.integers.values() for each in largest)


def _unrepeated_as_in(tests: list[Case], scripted: Case) -> Case:
    """A script only times, so it may draw at random the indices that must not repeat. Tests make valid ones."""
    args, alike = list(scripted.args), [test for test in tests if test.op == scripted.op]
    for index, arg in enumerate(args):
        votes = [each.unrepeated for test in alike if isinstance(each := _argument(test, index), TensorSpec)]
        if isinstance(arg, TensorSpec) and len(arg.shape) > 1 and 2 * sum(votes) > len(votes):
            args[index] = arg.model_copy(update={"unrepeated": True})
    return scripted.model_copy(update={"args": tuple(args)})


def _argument(case: Case, index: int) -> Argument:
    return case.args[index] if index < len(case.args) else None


def _stand_ins(tests: list[Case]) -> list[Case]:
    def likeness_to_training(test: Case) -> tuple[bool, bool, int, int]:
        return test.main.requires_grad, test.main.dtype in HALF_PRECISION, test.width, len(test.tensors)

    test = max(tests, key=likeness_to_training)
    rows = (
        max(test.rows * elements // max(test.main.elements, implied_elements(test)), 1)
        for elements in _STAND_IN_ELEMENTS
    )
    return [test.resized(rows=each).named("from a test") for each in rows]


def _with_row_axis(test: Case, scripted: Case) -> Case:
    """A test's longest axis may be one that other arguments depend on, such as channels."""
    dimensions, scripted_dimensions = len(test.main.shape), len(scripted.main.shape)
    batch_leads = scripted.row_axis == 0 and dimensions >= scripted_dimensions > 2
    alike = test.op == scripted.op and (dimensions == scripted_dimensions or batch_leads)
    return test.model_copy(update={"row_axis": scripted.row_axis}) if alike else test
