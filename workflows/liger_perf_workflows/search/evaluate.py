"""Takes one variant through the smoke test, the timing, the guardrails and, if it leads, full verification."""

from liger_perf_workflows.cases.case import Case, Casebook
from liger_perf_workflows.judging import verification as verifying
from liger_perf_workflows.judging.speed.guardrails import first_breach, measure_and_confirm, price_in_memory
from liger_perf_workflows.judging.speed.plausibility import implausibility
from liger_perf_workflows.judging.stress.plan import smoke_cases
from liger_perf_workflows.judging.verification import Rightness, Verification, smoke_test
from liger_perf_workflows.lab.protocol import ExperimentFailed, Lab, StyleFailed
from liger_perf_workflows.liger.paths import editable_sources
from liger_perf_workflows.search.confinement import NotConfined, confined, odd_threshold
from liger_perf_workflows.search.ranking import Ranking
from liger_perf_workflows.search.records import GUARDRAIL, Variant


def admitted(lab: Lab, variant: Variant, ranking: Ranking) -> Variant:
    """With the very diff that would be pushed, so that this is what gets measured and hashed; or rejected."""
    kernel = ranking.request.kernel
    if foreign := sorted(variant.patch.files.keys() - editable_sources(kernel, lab).keys()):
        return rejected(variant, f"It changes `{foreign[0]}`, which is not the kernel's own file.")
    try:
        variant = variant.model_copy(update={"patch": lab.restyle(variant.patch)})
        # What is wrong with its source is said when it is judged.
        if verifying.objection(lab, kernel, variant.patch):
            return variant
        if odd := odd_threshold(variant.patch):
            return rejected(variant, odd)
        patch = confined(lab, kernel, variant.patch, ranking.search_record.shapes)
    except (StyleFailed, NotConfined) as failure:
        return rejected(variant, str(failure))
    except ExperimentFailed as failure:
        return rejected(variant, f"It could not be compiled for other GPUs. {failure}")
    return variant if patch == variant.patch else variant.model_copy(update={"patch": patch, "ungated": variant.patch})


def evaluate(lab: Lab, variant: Variant, ranking: Ranking, casebook: Casebook, may_wait: bool = False) -> Variant:
    """With `may_wait`, the caller has to verify the variant if it keeps the lead."""
    request, shapes = ranking.request, ranking.search_record.shapes
    if (smoke := first_check(lab, variant, ranking, casebook)).verdict is Rightness.WRONG:
        return rejected(variant, objection(smoke, ranking, variant))
    try:
        variant = variant.model_copy(update={"measurements": measure_and_confirm(lab, variant.patch, shapes, request)})
        doubt = implausibility(lab, request.kernel, variant.measurements, ranking.search_record.traces)
    except ExperimentFailed as failure:
        return rejected(variant, f"It could not be measured. {failure}")
    if doubt:
        return rejected(variant, doubt)
    if breach := first_breach(variant.measurements, request):
        price = price_in_memory(variant.measurements, request)
        return rejected(variant, f"{GUARDRAIL}{breach}.").model_copy(update={"needs_memory": price})
    if variant.verification or not (ranking.takes_the_lead(variant) or variant.always_verified):
        return variant
    if may_wait:
        return variant.model_copy(update={"led_unverified": True})
    return verified(lab, variant, ranking, casebook)


def verified(lab: Lab, variant: Variant, ranking: Ranking, casebook: Casebook) -> Variant:
    verification = verify_fully(lab, variant, ranking, casebook)
    rejection = objection(verification, ranking, variant)
    return variant.model_copy(update={"verification": verification, "rejection": rejection})


def first_check(lab: Lab, variant: Variant, ranking: Ranking, casebook: Casebook) -> Verification:
    record = ranking.search_record
    cases = smoke_cases(_witnesses(variant, ranking), record.shapes, casebook, record.machine)
    return smoke_test(lab, ranking.request.kernel, variant.patch, cases)


def verify_fully(lab: Lab, variant: Variant, ranking: Ranking, casebook: Casebook) -> Verification:
    kernel, shapes = ranking.request.kernel, ranking.search_record.shapes
    return verifying.verify_fully(lab, kernel, variant.patch, _witnesses(variant, ranking), shapes, casebook)


def objection(verification: Verification, ranking: Ranking, variant: Variant) -> str:
    """Empty when the variant may be pushed."""
    if verification.failing_case:
        kernel, interpreted = ranking.request.kernel, ranking.search_record.machine.simulated
        command = verification.reproduction(kernel, f"{kernel}_{variant.name}.patch", interpreted)
        return f"Wrong. {verification.reason} To see it: `{command}`"
    if verification.verdict is not Rightness.RIGHT:
        return f"{verification.verdict.capitalize()}. {verification.reason}"
    return ""


def rejected(variant: Variant, reason: str) -> Variant:
    return variant.model_copy(update={"rejection": reason})


def _witnesses(variant: Variant, ranking: Ranking) -> list[Case]:
    return [ranking.search_record.shapes.every[index] for index in variant.witnesses]
