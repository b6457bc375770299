"""Tries Liger's ops in place of each part of a tiny model, under its own settings and under others."""

import dataclasses
import importlib
import inspect
import json
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch

from liger_perf_runners.child.model_parts import candidates, probing, recording
from liger_perf_runners.child.model_parts.other_settings import other_settings
from liger_perf_runners.child.model_parts.recording import Call, Usage
from liger_perf_runners.child.models.building import build, with_settings
from liger_perf_runners.child.models.op_spans import OpSpans
from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.toolchain.autotuning import untuned
from liger_perf_runners.child.toolchain.failures import describe
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.cases.model import Config, Training, Use
from liger_perf_workflows.cases.model_parts import Gap, Part, Replacement
from liger_perf_workflows.lab.model_experiments import Inspection, InspectModel
from liger_perf_workflows.liger.paths import FUSED_LOSS, PLAIN_LOSS
from liger_perf_workflows.options.values import snake_case
from liger_perf_workflows.patching.copied_code import Unfit
from liger_perf_workflows.patching.head import PLAIN_LOSS_FUNCTION, Head, fused_forward
from liger_perf_workflows.record import Refusal

# Few, since the interpreter is slow. No other axis is as long as the sequence.
_PROBED = {"batch_size": 1, "seq_len": 5}


def inspect_model(experiment: InspectModel, task: ChildTask) -> Inspection:
    from transformers import __version__

    os.environ["TRITON_F32_DEFAULT"] = "ieee"
    Version(task, None)
    training, usages = experiment.training.model_copy(update=_PROBED), dict[Any, Usage]()
    try:
        recording.record(model := build(training, task.device), training, usages)
    except Exception as error:
        raise Refusal(f"A tiny `{training.model.model_type}` fails without Liger too. {describe(error)}") from error
    usual = {target for target, its in usages.items() if its.calls}
    others, models = other_settings(training, task.device), [model]
    if changes := others.get(Use.OTHER_SETTINGS):
        models.append(build(with_settings(training, changes), task.device))
        recording.record(models[-1], training, usages)
    with untuned():
        found = [] if experiment.only_settings else list(_Inspector(training, models, usages, usual).findings())
    return Inspection(
        model=training.model.model_copy(update={"other_settings": others}),
        transformers=__version__,
        built_type=model.config.model_type,
        model_class=(type(model).__module__, type(model).__name__),
        config_class=(type(model.config).__module__, type(model.config).__name__),
        changed_settings=_changed(training.model.config, json.loads(type(model.config)().to_json_string(False))),
        parts=[each for each in found if isinstance(each, Part)],
        gaps=[each for each in found if isinstance(each, Gap)],
        unused=[kind.__name__ for kind, its in usages.items() if not its.calls and recording.is_the_models(kind)],
        unbuilt=[each.__name__ for each in _layers_beside(type(model)) if each not in usages],
    )


@dataclass
class _Inspector:
    training: Training
    models: list[Any]
    usages: dict[Any, Usage]
    # Those that run under the model's own settings.
    usual: set[Any]

    def findings(self) -> Iterator[Part | Gap]:
        for target, usage in self.usages.items():
            calls = list(usage.calls.values())
            if calls and target is not type(self.models[0]):
                try:
                    for found in (self._of_class if isinstance(target, type) else self._of_function)(target, calls):
                        if (family := _family_of(target)) != _family_of(type(self.models[0])):
                            raise Unfit(f"It belongs to `{family}`, whose models a patch would change too.")
                        yield found
                except Unfit as cause:
                    yield Gap(title=target.__name__, reason=str(cause))
        yield from self._of_the_head()

    def _of_class(self, kind: Any, calls: list[Call]) -> Iterator[Part | Gap]:
        is_a_norm = bool(calls[0].args) and torch.is_tensor(calls[0].args[0]) and probing.is_a_norm(calls[0])
        if not recording.is_the_models(kind):
            if is_a_norm:
                raise Unfit("Other models use this class too.")
            return
        name = candidates.name_for(kind, type(self.models[0].config).__name__.removesuffix("Config"))
        in_place = cache(partial(self._may_work_in_place, kind))
        offered = list(candidates.for_class(kind, name, calls, in_place, self.usages[kind].is_written_into))
        activations = candidates.activations_of(calls[0].module)
        # A forward that is copied keeps its branches.
        if not activations:
            offered = offered if is_a_norm or len(calls[0].args) != 1 else []
            if offered and (branch := candidates.untried_branch(kind, calls)):
                raise Unfit(f"It does something else where `{branch}`, which no experiment covers.")
            calls = [*calls, *(each for call in calls[:1] for each in recording.with_each_switch_flipped(call))]
        if offered or is_a_norm:
            command = f"create {snake_case(kind.__name__)} from={kind.__module__}:{kind.__name__}" * is_a_norm
            for code in (each for each, key in activations.items() if key):
                its = type(getattr(calls[0].module, code.removeprefix("self.")))
                command = f"create {snake_case(its.__name__)} from={its.__module__}:{its.__name__}"
            yield self._best(kind, kind.forward, offered, calls, command)

    def _of_function(self, function: Any, calls: list[Call]) -> Iterator[Part | Gap]:
        offered = list(candidates.for_function(function, calls))
        if offered and (caller := self._idle_caller(function)):
            raise Unfit(f"`{caller}` calls it too, and no experiment runs that.")
        if offered or {"sin", "freqs_cis"} & inspect.signature(function).parameters.keys():
            yield self._best(function, function, offered, calls, f"create {function.__name__} from=FILE.py")

    def _best(
        self, target: Any, original: Any, offered: list[Replacement], calls: list[Call], command: str
    ) -> Part | Gap:
        tried = [(each, probing.compare(original, each, calls)) for each in offered]
        right = sorted((each for each in tried if each[1].agrees), key=lambda each: -each[1].same_in_half)
        if not right:
            return Gap(title=target.__name__, reason=_nearest(tried), command=command)
        (best, finding), is_a_class = right[0], isinstance(target, type)
        with (spans := OpSpans()).watching(torch.nn.Module()):
            probing.run(probing.compiled(best), calls[0], 1.0, torch.float32, False)
        evidence = f"Outputs and gradients are within {finding.error:.0e} in float32."
        if finding.same_in_half:
            shares = " and ".join(f"{its.same_in_half:.0%}" for _, its in right[1:2])
            evidence += f" In {str(probing.half())[6:]}, {finding.same_in_half:.0%} of its outputs are the same bits"
            evidence += f", against {shares} with the next best settings." if shares else "."
        if in_place := best.settings.get("in_place"):
            evidence += " Nothing else in the model reads" if in_place == "True" else " Something else may read"
            evidence += " the gradient that reaches it."
        return Part(
            module=target.__module__,
            owner=target.__name__ if is_a_class else None,
            attribute="forward" if is_a_class else target.__name__,
            replacement=best,
            kernels=[each.kernel for each in spans.ops if target in self.usual],
            evidence=evidence,
            places=[each for each in self.usages[target].places if not each.isdigit()],
        )

    def _may_work_in_place(self, kind: type) -> bool:
        shared = (recording.shares_gradients(each, self.training, kind) for each in self.models)
        return not self.usages[kind].has_idle_instances and not any(shared)

    def _idle_caller(self, function: Any) -> str:
        idle = (each for each in _layers_beside(function) if not self.usages.get(each, Usage()).calls)
        call = re.compile(rf"\b{function.__name__}\(")
        return next((each.__name__ for each in idle if call.search(inspect.getsource(each))), "")

    def _of_the_head(self) -> Iterator[Part | Gap]:
        model, kind = self.models[0], type(self.models[0])
        name = next((name for name, its in model.named_children() if its is model.get_output_embeddings()), "")
        part = partial(Part, module=kind.__module__, owner=kind.__name__)
        try:
            if model.loss_function.__name__ != "ForCausalLMLoss" or "self.loss_function(" not in inspect.getsource(
                kind.forward
            ):
                raise Unfit("It has a loss of its own.")
            yield part(
                attribute="loss_function",
                replacement=PLAIN_LOSS_FUNCTION,
                kernels=[PLAIN_LOSS],
                evidence="Its loss is transformers' usual one.",
            )
            if any(type(getattr(each, name, None)) is not torch.nn.Linear for each in self.models):
                raise Unfit("Its head is more than a linear layer.")
            has_bias = any(getattr(each, name).bias is not None for each in self.models)
            fused = fused_forward(candidates.copy_of(kind.forward), Head(name, has_bias, *_output_classes(kind)))
            yield part(
                attribute="forward",
                replacement=fused,
                kernels=[FUSED_LOSS],
                evidence="It is derived from the model's own forward.",
            )
        except Unfit as cause:
            yield Gap(title=kind.__name__, reason=str(cause))


def _family_of(target: Any) -> str:
    """Its folder among transformers' models."""
    return str(target.__module__.split(".")[-2])


def _layers_beside(target: Any) -> list[type]:
    """The modules that its file defines, less the whole models."""
    from transformers import PreTrainedModel

    classes = (each for each in vars(sys.modules[target.__module__]).values() if isinstance(each, type))
    own = (each for each in classes if each.__module__ == target.__module__ and issubclass(each, torch.nn.Module))
    return [each for each in own if not issubclass(each, PreTrainedModel)]


def _output_classes(kind: Any) -> tuple[dict[str, bool], list[str]]:
    from transformers.utils import ModelOutput

    ligers = importlib.import_module("liger_kernel.transformers.model.output_classes")
    own = vars(sys.modules[inspect.unwrap(kind.forward).__module__]).items()
    classes = {name: its for name, its in own if isinstance(its, type) and issubclass(its, ModelOutput)}
    usual = ligers.LigerCausalLMOutputWithPast
    added = [each.name for each in dataclasses.fields(usual)][len(dataclasses.fields(usual.__base__)) :]
    return {name: issubclass(getattr(ligers, f"Liger{name}", object), its) for name, its in classes.items()}, added


def _nearest(tried: list[tuple[Replacement, probing.Finding]]) -> str:
    if not tried:
        return "None of Liger's ops takes its arguments."
    nearest, finding = min(tried, key=lambda each: each[1].error)
    return f"The nearest of Liger's ops is {nearest.label}. {finding.failure or f'It is off by {finding.error:.1e}.'}"


def _changed(settings: dict[str, Any], defaults: dict[str, Any]) -> Config:
    return {
        key: _changed(its, defaults[key])
        if key.endswith("_config") and isinstance(its, dict) and defaults.get(key)
        else its
        for key, its in settings.items()
        if its != defaults.get(key)
    }
