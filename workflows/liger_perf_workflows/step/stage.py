"""The stage of `step`, which is also the first of `tune`."""

from itertools import count

from liger_perf_workflows.cases.model import Trial, Use
from liger_perf_workflows.lab.model_experiments import FindLongest
from liger_perf_workflows.lab.protocol import ExperimentFailed, Lab
from liger_perf_workflows.options.model_requests import StepRequest
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.step.plot import STEP_PLOT, step_plot
from liger_perf_workflows.step.report import step_message
from liger_perf_workflows.training.setup import tiny_training, training_for
from liger_perf_workflows.training.steps import MeasuredStep, measure_step, with_shares
from liger_perf_workflows.training.validation import Validator
from liger_perf_workflows.workflow import Figures, Next, Outcome, StageContext
from liger_perf_workflows.workspace import Workspace

_USUAL_STEPS = 10
_A_TRAINERS_USES = (Use.TRAINING, Use.IGNORED_LABELS, Use.ACCUMULATION)


def step(context: StageContext[StepRequest], in_full: bool = True) -> None:
    lab, request, done = context.lab, context.request, count()

    def report(doing: str) -> None:
        context.observer.step(doing, min(next(done), _USUAL_STEPS - 1), _USUAL_STEPS)

    report("Reading the model's config")
    result = measure_step(lab, training := training_for(lab, request), request.words, report)
    if result.liger.rounds:
        report("Finding each op's limit")
        result = with_shares(lab, result)
    if in_full and result.liger.rounds:
        report("Trying a tiny copy as a trainer would")
        result = _with_tiny_faults(lab, result)
    if in_full and result.liger.timed:
        report("Finding the longest sequence that fits")
        fitting = {"longest_liger": True} | ({"longest_plain": False} if result.plain.timed else {})
        for name, is_on in fitting.items():
            try:
                result = result.model_copy(update={name: lab.run(FindLongest(training=training, liger=is_on))})
            except ExperimentFailed as failure:
                note = f"The longest sequence {'with' if is_on else 'without'} Liger is unknown. {failure}"
                result = result.model_copy(update={"notes": [*result.notes, note]})
    if result.liger.timed:
        context.workspace.write(STEP_PLOT, step_plot(result))
    context.workspace.save("step", result)
    context.workspace.write("step.md", step_message(result, advises=in_full))


def _with_tiny_faults(lab: Lab, result: MeasuredStep) -> MeasuredStep:
    model = result.training.model
    try:
        validator = Validator(lab, tiny_training(lab, model.name, model.config))
        found = validator.results([Trial(use=each) for each in _A_TRAINERS_USES])
    except Refusal as failure:
        return result.model_copy(update={"notes": [*result.notes, f"No tiny copy was tried. {failure}"]})
    return result.model_copy(update={"tiny_faults": [f"In {e.trial.use}: {e.fault}" for e in found if e.fault]})


def after_step(request: StepRequest, workspace: Workspace) -> Outcome:
    result = workspace.load("step", MeasuredStep)
    return Outcome(
        Next.FAILED if result.agreement.fault else Next.DONE,
        step_message(result),
        images=[STEP_PLOT] * result.liger.timed,
        figures=Figures(result.machine, [], filter(None, [result.figure()])),
        result=result,
    )
