"""A model's outputs and gradients, with or without Liger."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from liger_perf_runners.child.models.building import build, patch_function, with_settings
from liger_perf_runners.child.models.global_patches import taken_back
from liger_perf_runners.child.models.op_spans import OpSpans
from liger_perf_runners.child.models.routes import fixed_routes
from liger_perf_runners.child.models.sketches import sketch_of
from liger_perf_runners.child.models.uses import customize_before_the_patch, use_model
from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.toolchain.autotuning import untuned
from liger_perf_runners.child.toolchain.failures import describe, is_out_of_memory
from liger_perf_runners.child.verification.playing.probing import Marks
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.cases.model import Trial, Use
from liger_perf_workflows.coverage.probes import probed
from liger_perf_workflows.lab.model_experiments import Observation, Observations, ObserveModel


def observe_model(experiment: ObserveModel, task: ChildTask) -> Observations:
    # Triton's products would round fp32 to 10 bits, and PyTorch's don't.
    os.environ["TRITON_F32_DEFAULT"] = "ieee"
    marks, patch = Marks(experiment.places, None), experiment.patch
    if experiment.liger:
        Version(task, None, patch and (probed(patch, experiment.places, False, None) if experiment.places else patch))
    trials = []
    for trial in experiment.trials:
        try:
            with untuned(), fixed_routes() if experiment.has_fixed_routes else nullcontext():
                trials.append(_observed(experiment, trial, task.device))
        except Exception as error:
            is_declined, is_starved = isinstance(error, NotImplementedError), is_out_of_memory(str(error))
            trials.append(Observation(failure=describe(error), is_declined=is_declined, out_of_memory=is_starved))
    return Observations(trials=trials, reached=sorted(marks.take()))


def _observed(experiment: ObserveModel, trial: Trial, device: str) -> Observation:
    spans, training, in_and_out = OpSpans(), experiment.training, set[str]()

    def note(_: Any, __: Any, given: dict[str, Any], output: Any) -> None:
        named = (*given.items(), *(output.items() if isinstance(output, dict) else ()))
        in_and_out.update(name for name, value in named if value is not None)

    with _model(experiment, trial, device) as (model, names), spans.watching(model):
        model.register_forward_hook(note, with_kwargs=True)
        read, forward = use_model(model, training, trial.use), getattr(model.forward, "__name__", "")
    gradients = {f"the gradient of `{name}`": its.grad for name, its in model.named_parameters()}
    return Observation(
        sketches={name: sketch_of(its) for name, its in (read | gradients).items() if its is not None},
        loss=float(read["the loss"]) if "the loss" in read else None,
        calls={each.kernel: each.forwards for each in spans.ops},
        forward=forward,
        in_and_out=sorted(in_and_out),
        new_names=names[0],
        foreign_names=names[1],
    )


@contextmanager
def _model(experiment: ObserveModel, trial: Trial, device: str) -> Iterator[tuple[Any, tuple[list[str], list[str]]]]:
    training, tied = experiment.training, None
    if trial.use is Use.CHECKPOINTING:
        training = training.model_copy(update={"checkpointing": True})
    training = with_settings(training, trial.settings)
    if trial.use is Use.OTHER_TYING:
        config = build(training, "meta").config
        tied = not getattr(config, "tie_word_embeddings", False)
    if trial.use is Use.HEAD_ALONE:
        tied = False
    model = build(training, device, tied)
    customize_before_the_patch(model, trial.use)
    if not experiment.liger:
        yield _widened(model) if experiment.widened else model, ([], [])
        return
    apply = patch_function(training.model.model_type)
    own = {type(each).__module__.rpartition(".")[0] for each in model.modules()}
    with taken_back() as namespaces:
        apply(**trial.flags, **({} if trial.by_class else {"model": model}))
        if trial.by_class:
            weights, model = model.state_dict(), build(training, device, tied)
            model.load_state_dict(weights)
        own = {each for each in own if each.startswith("transformers.models.")}
        yield model, (namespaces.new_names(), namespaces.names_outside(own))


def _widened(model: Any) -> Any:
    for parameter in model.parameters():
        parameter.data = parameter.data.float()
    return model
