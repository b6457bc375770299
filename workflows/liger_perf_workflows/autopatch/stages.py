"""The three stages of `autopatch`: find a model's parts, write its patch, and validate that."""

from collections.abc import Collection, Sequence

from liger_perf_workflows.autopatch.contribution import CONVERGENCE, INSTANCE_TESTS, Contribution, name_of
from liger_perf_workflows.autopatch.records import Findings, Profile, Validation, Written
from liger_perf_workflows.autopatch.trials import Trials
from liger_perf_workflows.cases.model_parts import Gap, Part
from liger_perf_workflows.judging.liger_tests import gate_objection, gate_of
from liger_perf_workflows.judging.preflight import check_family
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.lab.model_experiments import Inspection, InspectModel, RunModelTests
from liger_perf_workflows.lab.protocol import CannotTime, Lab
from liger_perf_workflows.liger.name_graph import Package
from liger_perf_workflows.liger.patched_models import flags_of, patch_functions
from liger_perf_workflows.liger.paths import MONKEY_PATCH
from liger_perf_workflows.options.model_requests import StepRequest
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.training.setup import config_for, tiny_training, training_for
from liger_perf_workflows.training.steps import measure_step
from liger_perf_workflows.workflow import StageContext

_NO_LIBRARY = "ModuleNotFoundError"
_NOT_WANTED = "A reviewer asked to leave out its {}."


def preflight(lab: Lab, request: StepRequest) -> Machine:
    if not lab.files(MONKEY_PATCH):
        raise Refusal(f"The checkout has no `{MONKEY_PATCH}`.")
    check_family(machine := lab.machine(), request.gpu)
    return machine


def analyze(context: StageContext[StepRequest]) -> None:
    lab, request = context.lab, context.request
    context.observer.step("Building a tiny copy of the model", 0, 2)
    machine, training = preflight(lab, request), tiny_training(lab, request.model, config_for(lab, request))
    is_patched = (model_type := training.model.model_type) in patch_functions(package := Package.of(lab))
    if not (is_patched or training.model.is_causal):
        raise Refusal(f"`{request.model}` is not a causal language model. Try the type of its text model.")
    context.observer.step("Trying Liger's patch" if is_patched else "Trying Liger's ops on each part", 1, 2)
    found = lab.run(InspectModel(training=training, only_settings=is_patched))
    if not is_patched:
        _check_the_type(found)
    audit = Trials(lab, found.model).audit(flags_of(package, model_type), bool(found.unused)) if is_patched else None
    context.workspace.save("parts", Profile(commit=lab.commit, machine=machine, found=found, audit=audit))


def generate(context: StageContext[StepRequest]) -> None:
    context.observer.step("Writing the patch, and trying it on the whole model", 0, 1)
    written, _ = settled(context.lab, context.workspace.load("parts", Profile).found, context.request.left_out)
    context.workspace.write(f"{context.request.subject}.patch", written.patch.diff)
    context.workspace.save("written", written)


def settled(lab: Lab, found: Inspection, left_out: Collection[str] = ()) -> tuple[Written, Findings]:
    """Without the parts that change the whole model's results, though each agreed alone."""
    _check_the_type(found)
    trials, parts = Trials(lab, found.model), [each for each in found.parts if each.change.key not in left_out]
    unwanted = (each for each in found.parts if each not in parts)
    dropped = [Gap(title=each.title, reason=_NOT_WANTED.format(each.replacement.label)) for each in unwanted]
    while parts:
        findings, failed = trials.validate(parts, patch := _patch(lab, found, parts))
        if not findings.faults:
            return Written(patch=patch, parts=parts, dropped=dropped), findings
        if not (culprits := trials.culprits(parts, patch, failed[0]) if failed else {}):
            raise Refusal(f"The patch is not right, and no one part of it is at fault. {findings.faults[0]}")
        dropped += [
            Gap(title=each.title, reason=culprits[flag])
            for each in parts
            if (flag := each.replacement.flag) in culprits
        ]
        parts = [each for each in parts if each.replacement.flag not in culprits]
    raise Refusal(f"No part of it can be patched. {' '.join(f'`{each.title}`: {each.reason}' for each in dropped)}")


def _check_the_type(found: Inspection) -> None:
    if found.built_type != found.model.model_type:
        raise Refusal(
            f"`{found.model.model_type}` builds a causal model of another type, `{found.built_type}`. transformers' "
            "Trainer would look for that type's patch, so none is written."
        )


def _patch(lab: Lab, found: Inspection, parts: Sequence[Part]) -> Patch:
    return lab.restyle(Contribution(found, parts, lab).patch())


def validate(context: StageContext[StepRequest]) -> None:
    lab, workspace, approval = context.lab, context.workspace, context.approval
    found, written = workspace.load("parts", Profile).found, workspace.load("written", Written)
    if approval is None or approval.digest != written.patch.digest:
        raise Refusal("The approved diff is not this job's.")
    context.observer.step("Comparing the patched model with the plain one", 0, 4)
    findings, _ = Trials(lab, found.model).validate(written.parts, written.patch)
    result = Validation(machine=preflight(lab, context.request), patch=written.patch, findings=findings)
    result = result.model_copy(update={"failure": next(iter(findings.faults), "")})
    for check in (_new_test, _convergence, _step):
        result = result if result.failure else check(context, name_of(found), result)
    workspace.save("validation", result)


def _new_test(context: StageContext[StepRequest], name: str, result: Validation) -> Validation:
    context.observer.step("Running its instance test", 1, 4)
    test = f"{INSTANCE_TESTS}::test_apply_liger_kernel_to_instance_for_{name}"
    tests = RunModelTests(patch=result.patch, tests=[test], alone=True)
    gate = gate_of(context.lab, tests, lambda failed: {})
    return result.model_copy(update={"gate": gate, "failure": gate_objection(gate, name)})


def _convergence(context: StageContext[StepRequest], name: str, result: Validation) -> Validation:
    if not (files := [each for each in CONVERGENCE if each in result.patch.files]):
        return _noting(result, "It has no convergence tests, since those turn off all that it patches.")
    if result.machine.simulated:
        return _noting(result, "The convergence tests weren't run: they need a GPU.")
    context.observer.step("Running its convergence tests", 2, 4)
    tests = RunModelTests(patch=result.patch, tests=[*files, f"-k=mini_{name}-"], alone=True)
    gate = gate_of(context.lab, tests, lambda failed: {})
    if lacking := next((its for test, its in gate.broken.items() if "::" not in test and _NO_LIBRARY in its), ""):
        return _noting(result, f"The convergence tests weren't run: the runner lacks what they import. {lacking}")
    gate = gate.model_copy(update={"files": files})
    return result.model_copy(update={"convergence": gate, "failure": gate_objection(gate, name)})


def _step(context: StageContext[StepRequest], name: str, result: Validation) -> Validation:
    with context.lab.with_patch(result.patch) as patched:
        try:
            training = training_for(patched, context.request, may_cut=True)
            step = measure_step(
                patched, training, context.request.words, lambda doing: context.observer.step(doing, 3, 4)
            )
        except CannotTime:
            raise
        except Refusal as cause:
            return result.model_copy(update={"failure": f"Its training step could not be run. {cause}"})
    return result.model_copy(update={"step": step, "failure": step.agreement.fault})


def _noting(result: Validation, note: str) -> Validation:
    return result.model_copy(update={"notes": [*result.notes, note]})
