"""Decides whether a variant is right: from its source first, and then from the judge's evidence."""

import re
from enum import StrEnum

from liger_perf_workflows.admission import objection_to
from liger_perf_workflows.casebook import record_tests
from liger_perf_workflows.cases import Case, Casebook
from liger_perf_workflows.dependents import dependents, names_imported_from
from liger_perf_workflows.experiments import NOT_INTERPRETED, CaseCheck, Evidence, Sanitize, Sanitized, Trace, Verify
from liger_perf_workflows.lab import ExperimentFailed, Lab, OutOfTime
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Record
from liger_perf_workflows.shapes import Shapes
from liger_perf_workflows.stress.plan import flag_groups, verification_cases
from liger_perf_workflows.stress.sizing import Sizing
from liger_perf_workflows.stress.twists import recipe
from liger_perf_workflows.tolerance import faults_of

# Each costs a new pair of processes.
_MOST_RESTARTS = 6
_CASES_PER_DEPENDENT = 8
_LEAST_SHARE_JUDGED = 0.25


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
    # Cases that the original can't run either. They are no fault of the variant's.
    original_failures: list[str] = []
    # A sentence, where the tests gave no case, or none with some flag.
    untested: str = ""

    def reproduction(self, kernel: str, variant_file: str, interpreted: bool) -> str:
        case = f" --case {self.failing_case}" if self.failing_case else ""
        return f"liger-perf verify {kernel} --variant {variant_file}{case}{' --device cpu' * interpreted}"


def verify(lab: Lab, kernel: str, patch: Patch, cases: list[Case]) -> Verification:
    return _verify(lab, kernel, patch, {kernel: cases})


def verify_fully(
    lab: Lab, kernel: str, patch: Patch, witnesses: list[Case], shapes: Shapes, casebook: Casebook
) -> Verification:
    """On the stress cases, and on calls from the tests of each kernel that runs this one's code."""
    machine = lab.machine(kernel)
    cases = {kernel: verification_cases(witnesses, shapes, casebook, machine, patch)}
    sizing = Sizing(machine, casebook)
    for other in dependents(lab, kernel) if patch.files else []:
        try:
            groups = flag_groups(record_tests(lab, other), sizing)[:_CASES_PER_DEPENDENT]
        except ExperimentFailed:
            continue  # Its test file is still part of the gate.
        calls = (sizing.typed(sizing.shrunk(group[-1])) for group in groups)
        cases[other] = [call.model_copy(update={"origin": f"a test of {other}", "source": ""}) for call in calls]
    return _verify(lab, kernel, patch, cases).model_copy(update={"untested": casebook.untested})


def sanitize(lab: Lab, kernel: str, patch: Patch, cases: list[Case]) -> Sanitized:
    """A fault that the original shares is no fault of the variant's, and leaves the check undone."""
    sanitized = lab.run(Sanitize(kernel=kernel, patch=patch, cases=cases))
    if sanitized.fault and (inherited := lab.run(Sanitize(kernel=kernel, cases=cases)).fault):
        return Sanitized(absent_because=f"the original fails it too ({inherited})")
    return sanitized


def compile_fault(lab: Lab, kernel: str, patch: Patch, shapes: Shapes, casebook: Casebook) -> str:
    """For a dry run, whose interpreter takes any Python. Empty if it compiles wherever the original does."""
    of_each_type = {(case.op, case.main.dtype): case for case in (*casebook.tests, shapes.headline)}

    def fault(version: Patch | None, cases: list[Case]) -> str:
        try:
            return next(iter(lab.run(Trace(kernel=kernel, patch=version, cases=cases)).failures.values()), "")
        except ExperimentFailed as failure:
            return str(failure)

    if not patch.files or not fault(patch, list(of_each_type.values())):
        return ""
    for case in reversed(of_each_type.values()):
        if (found := fault(patch, [case])) and not fault(None, [case]):
            return f"At {case.label}, it doesn't compile for the GPU: {found}"
    return ""


def weigh(evidence: Evidence) -> Verification:
    judged = [check for check in evidence.cases if not check.original_failure]
    failed = (f"{_name(each.case)}: {each.original_failure}" for each in evidence.cases if each.original_failure)
    ran = [line for line, did in evidence.edited_lines.items() if did]
    verdict, reason, failing_case = Rightness.RIGHT, "", ""
    if wrong := next((check for check in judged if faults_of(check)), None):
        verdict, reason = Rightness.WRONG, f"At {_name(wrong.case)}, {faults_of(wrong)[0].rstrip('.')}."
        failing_case = recipe(wrong.case) if wrong.case.source else ""
        if missing := re.search(rf"([\w.]+) {NOT_INTERPRETED}", reason):
            verdict, failing_case = Rightness.UNKNOWN, ""
            reason = f"Triton's interpreter has no `{missing[1]}`, so it takes a GPU to judge this."
    elif not judged:
        verdict, reason = Rightness.UNKNOWN, f"The original runs no case: {evidence.cases[0].original_failure}"
    elif doubt := _too_few(evidence.cases):
        verdict, reason = Rightness.UNKNOWN, doubt
    elif evidence.edited_lines and not ran:
        verdict, reason = Rightness.UNKNOWN, "No case reaches the edited lines."
    return Verification(
        verdict=verdict,
        reason=reason,
        failing_case=failing_case,
        cases=len(judged),
        lines_run=ran,
        lines_not_run=[line for line in evidence.edited_lines if line not in ran],
        original_failures=list(dict.fromkeys(failed)),
    )


def lapses_in(checks: list[CaseCheck]) -> list[str]:
    """Each kind of lapse of each result, at the first case that shows it."""
    first: dict[str, str] = {}
    for check in checks:
        for lapse in check.lapses:
            first.setdefault(lapse.partition(" by ")[0], f"At {_name(check.case)}, {lapse}.")
    return list(first.values())


def gather(lab: Lab, patch: Patch, cases_by_kernel: dict[str, list[Case]], whole_commit: bool = False) -> Evidence:
    """Up to the first fault. A case that breaks the GPU for the original costs a restart, and no other case."""
    checks: list[CaseCheck] = []
    lines: dict[str, bool] = {}
    restarts, in_turns = 0, False
    for kernel, waiting in cases_by_kernel.items():
        while waiting and not any(map(faults_of, checks)):
            if restarts > _MOST_RESTARTS:
                raise ExperimentFailed(
                    f"The original breaks the GPU on {restarts} cases: {checks[-1].original_failure}"
                )
            evidence = lab.run(
                Verify(kernel=kernel, patch=patch, cases=waiting, whole_commit=whole_commit, in_turns=in_turns)
            )
            in_turns |= evidence.crowded
            checks += evidence.cases
            lines |= {line: ran or lines.get(line, False) for line, ran in evidence.edited_lines.items()}
            done = {check.case.identity for check in evidence.cases}
            waiting = [case for case in waiting if case.identity not in done]
            restarts += bool(waiting) and not evidence.crowded
    return Evidence(cases=checks, edited_lines=lines)


def _verify(lab: Lab, kernel: str, patch: Patch, cases_by_kernel: dict[str, list[Case]]) -> Verification:
    if objection := objection_to(patch, names_imported_from(lab, kernel)):
        return Verification(verdict=Rightness.WRONG, reason=objection)
    try:
        return weigh(gather(lab, patch, cases_by_kernel))
    except OutOfTime as failure:
        return Verification(verdict=Rightness.UNKNOWN, reason=str(failure))
    except ExperimentFailed as failure:
        # The judge's process runs none of the variant's code.
        return Verification(verdict=Rightness.UNKNOWN, reason=f"The original fails on these cases. {failure}")


def _too_few(checks: list[CaseCheck]) -> str:
    """The few that survive tend to be trivial, as with every label ignored. Other ops' cases don't make up for it."""
    own = [check for check in checks if check.case.op == checks[0].case.op]
    failures = [check.original_failure for check in own if check.original_failure]
    if len(own) - len(failures) >= _LEAST_SHARE_JUDGED * len(own):
        return ""
    return (
        f"The original itself fails {len(failures)} of {len(own)} cases, which leaves too few. The first: {failures[0]}"
    )


def _name(case: Case) -> str:
    twist = f", {case.twist.replace('-', ' ')}" if case.twist and not case.is_huge else ""
    return f"{case.label} ({case.origin}{twist})"
