"""Decides whether a variant is right: from its source first, and then from the judge's evidence."""

from collections.abc import Callable, Iterator
from enum import StrEnum

from liger_perf_workflows.cases.case import Case, Casebook
from liger_perf_workflows.cases.twist import Twist
from liger_perf_workflows.coverage.places import Place, places_of
from liger_perf_workflows.judging.calls.recording import record_tests
from liger_perf_workflows.judging.calls.sizing import Sizing
from liger_perf_workflows.judging.calls.timed_shapes import Shapes
from liger_perf_workflows.judging.inquiry import Inquiry
from liger_perf_workflows.judging.portability.other_gpus import launch_fault
from liger_perf_workflows.judging.portability.versions import too_new
from liger_perf_workflows.judging.static_checks import doubt_about, objection_to
from liger_perf_workflows.judging.stress.flag_groups import covering, flag_sets
from liger_perf_workflows.judging.stress.plan import Plan
from liger_perf_workflows.judging.stress.recipes import in_words, recipe
from liger_perf_workflows.judging.tolerance import faults_of
from liger_perf_workflows.lab.experiments import CaseCheck, Cause, Sanitize, Sanitized
from liger_perf_workflows.lab.protocol import ExperimentFailed, Lab, OutOfTime
from liger_perf_workflows.liger.dependents import dependents
from liger_perf_workflows.liger.importers import names_imported_from
from liger_perf_workflows.liger.name_graph import Package
from liger_perf_workflows.liger.paths import locate, ops_in
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Record

_LEAST_SHARE_JUDGED = 0.25
_GAPS_NAMED = 20


class Rightness(StrEnum):
    RIGHT = "right"
    WRONG = "wrong"
    UNKNOWN = "could not judge"


class Verification(Record):
    verdict: Rightness
    reason: str = ""
    # The case that shows it wrong, as `liger-perf verify --case` takes it.
    failing_case: str = ""
    cases: int = 0
    lines_run: list[str] = []
    lines_not_run: list[str] = []
    # The first few places that no case reached, each in words that complete "No case …".
    gaps: list[str] = []
    # Cases that the original can't run either. They are no fault of the variant's.
    original_failures: list[str] = []
    # A sentence, where the tests gave no call of an op that the edit reaches.
    untested: str = ""

    def reproduction(self, kernel: str, variant_file: str, interpreted: bool) -> str:
        case = f" --case {self.failing_case}" if self.failing_case else ""
        return f"liger-perf verify {kernel} --variant {variant_file}{case}{' --device cpu' * interpreted}"

    def doubted(self, reason: str) -> "Verification":
        """A reason takes away a verdict of right, and leaves any other as it is."""
        is_doubted = reason and self.verdict is Rightness.RIGHT
        return self.model_copy(update={"verdict": Rightness.UNKNOWN, "reason": reason}) if is_doubted else self


def objection(lab: Lab, kernel: str, patch: Patch) -> str:
    """From the source alone. Empty when the variant may run."""
    if found := objection_to(patch, names_imported_from(lab, locate(kernel, lab).own)) or too_new(lab, patch):
        return found
    return next((f"It uses a name that nothing defines. {each}." for each in lab.undefined_names(patch)), "")


def smoke_test(lab: Lab, kernel: str, patch: Patch, cases: list[Case]) -> Verification:
    """It can show a variant wrong. That it calls one right says only that these cases were."""
    return _verify(lab, kernel, patch, [], lambda inquiry: inquiry.run(kernel, cases))


def verify(lab: Lab, kernel: str, patch: Patch, cases: list[Case]) -> Verification:
    return _verify(lab, kernel, patch, places_of(patch), lambda inquiry: inquiry.run(kernel, cases))


def verify_fully(
    lab: Lab, kernel: str, patch: Patch, witnesses: list[Case], shapes: Shapes, casebook: Casebook
) -> Verification:
    """On the stress cases, on calls from the tests of each kernel that runs the edited code, and for other GPUs."""
    ops = reached_ops(Package.of(lab), kernel, patch)
    plan = Plan(witnesses, shapes, casebook, lab.machine(kernel), patch, frozenset(ops) or None)
    missing = [
        f"No test or script calls `{op}` on this runner." for op in ops if all(c.op != op for c in casebook.every)
    ]
    untested = [*filter(None, [casebook.untested]), *missing]

    def inquire(inquiry: Inquiry) -> None:
        inquiry.run(kernel, plan.cases)
        inquiry.run_past_a_chunk(kernel, plan.taller)
        for other in [] if inquiry.has_a_fault else dependents(lab, kernel, patch):
            if calls := _calls_of(lab, other, Sizing(plan.machine, casebook)):
                inquiry.run(other, calls)
            else:
                untested.append(f"`{other}` runs the edited code too, and no test calls it on this runner.")
        inquiry.run_spares(kernel, plan.spares(inquiry.gaps))

    verification = _verify(lab, kernel, patch, places_of(patch), inquire)
    verification = verification.doubted(" ".join(untested)).model_copy(update={"untested": " ".join(untested)})
    try:
        fault = verification.verdict is Rightness.RIGHT and launch_fault(lab, kernel, patch, shapes, casebook)
    except ExperimentFailed as failure:
        return verification.doubted(f"It could not be compiled for other GPUs. {failure}")
    return verification.model_copy(update={"verdict": Rightness.WRONG, "reason": fault}) if fault else verification


def reached_ops(package: Package, kernel: str, patch: Patch) -> list[str]:
    """The ops of the kernel's file that run something which the patch changes."""
    main, patched = locate(kernel, package).main, package.with_patch(patch)
    changed, ops = package.changed_in(patched), ops_in(package.by_path.get(main, ""))
    return [op for op in ops if any(changed & each.reached_from([(main, op)]) for each in (package, patched))]


def sanitize(lab: Lab, kernel: str, patch: Patch, cases: list[Case]) -> Sanitized:
    """A fault that the original shares is no fault of the variant's, and leaves the check undone."""
    sanitized = lab.run(Sanitize(kernel=kernel, patch=patch, cases=cases))
    if sanitized.fault and (inherited := lab.run(Sanitize(kernel=kernel, cases=cases)).fault):
        return Sanitized(absent_because=f"the original fails it too ({inherited})")
    return sanitized


def weigh(checks: list[CaseCheck]) -> Verification:
    """By the results alone."""
    judged = [check for check in checks if not check.original_failure]
    verdict, reason, failing_case = Rightness.RIGHT, "", ""
    if wrong := next((check for check in judged if faults_of(check)), None):
        verdict, reason = Rightness.WRONG, at(wrong.case, faults_of(wrong)[0])
        failing_case = recipe(wrong.case) if wrong.case.source else ""
        if wrong.cause is Cause.NOT_INTERPRETED:
            verdict, failing_case = Rightness.UNKNOWN, ""
            reason = f"The dry run lacks something, so it takes a GPU to judge this. {reason}"
    elif not judged:
        cause = checks[0].original_failure if checks else "none fits this machine"
        verdict, reason = Rightness.UNKNOWN, f"The original runs no case here: {cause}"
    elif doubt := next(_doubts(checks), ""):
        verdict, reason = Rightness.UNKNOWN, doubt
    failures = {each.original_failure or each.partial_failure: each.case for each in reversed(checks) if _is_news(each)}
    return Verification(
        verdict=verdict,
        reason=reason,
        failing_case=failing_case,
        cases=len(judged),
        original_failures=[f"{in_words(case)}: {cause}" for cause, case in reversed(failures.items())],
    )


def at(case: Case, finding: str) -> str:
    return f"At {in_words(case)}, {finding.rstrip('.')}."


def unreached_in_words(places: list[Place]) -> str:
    statements_first = sorted(places, key=lambda place: (place.is_removed, place.way is not None))
    more = f" The same goes for {len(places) - 1} more of the edit's places." * (len(places) > 1)
    where = f" in `{owner}`" if places and (owner := statements_first[0].owner) else ""
    return f"No case {statements_first[0]}{where}.{more}" if places else ""


def _verify(
    lab: Lab, kernel: str, patch: Patch, places: list[Place], inquire: Callable[[Inquiry], None]
) -> Verification:
    if found := objection(lab, kernel, patch):
        return Verification(verdict=Rightness.WRONG, reason=found)
    inquiry = Inquiry(lab, patch, dict(enumerate(places)))
    try:
        inquire(inquiry)
        inquiry.force_the_other_ways()
    except OutOfTime as failure:
        return Verification(verdict=Rightness.UNKNOWN, reason=str(failure))
    except ExperimentFailed as failure:
        # The reference's process runs none of the variant's code.
        return Verification(verdict=Rightness.UNKNOWN, reason=f"The original fails on these cases. {failure}")
    gaps = list(inquiry.unreached.values())
    not_run = list(dict.fromkeys(place.line for place in gaps))
    run = list(dict.fromkeys(place.line for place in places if not place.is_removed and place.line not in not_run))
    coverage = {"lines_run": run, "lines_not_run": not_run, "gaps": list(map(str, gaps[:_GAPS_NAMED]))}
    verification = weigh(inquiry.checks).model_copy(update=coverage)
    doubt = doubt_about(patch, lab.machine(kernel).simulated) if places else ""
    return verification.doubted(unreached_in_words(gaps)).doubted(doubt)


def _calls_of(lab: Lab, other: str, sizing: Sizing) -> list[Case]:
    tests = [sizing.light(each) for each in covering(flag_sets(record_tests(lab, other), sizing))]
    calls = (call for test in tests for call in (test.in_dtype("float32"), sizing.half(test)))
    return [call.model_copy(update={"origin": f"a test of {other}", "source": ""}) for call in calls]


def _is_news(check: CaseCheck) -> bool:
    # Where each row's outputs add up to a constant, ones make the gradient zero, and all that is left is rounding.
    partial_failure = check.partial_failure and not check.case.has(Twist.UNIT_UPSTREAM)
    # A call that the original turns away on purpose is no valid one, and what a dry run lacks is no fault of its.
    is_valid = not check.case.is_speculative and check.cause not in (Cause.REFUSED, Cause.NOT_INTERPRETED)
    return bool(check.original_failure or partial_failure) and is_valid


def _doubts(checks: list[CaseCheck]) -> Iterator[str]:
    for op in dict.fromkeys(check.case.op for check in checks):
        # The few that survive tend to be trivial, as with every label ignored.
        own = [check for check in checks if check.case.op == op and not check.case.is_speculative]
        failures = [check.original_failure for check in own if check.original_failure]
        if len(own) - len(failures) < _LEAST_SHARE_JUDGED * len(own):
            counts = f"{len(failures)} of {len(own)} cases"
            yield f"The original itself fails {counts} here, which leaves too few. The first: {failures[0]}"
    yield from (at(check.case, doubt) for check in checks for doubt in check.doubts)
