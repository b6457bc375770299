"""Resolves a model's name, and counts its parameters without making them."""

from contextlib import suppress

import torch

from liger_perf_runners.child.models import configs
from liger_perf_runners.child.models.resizing import Settings
from liger_perf_runners.child.toolchain.failures import describe
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.cases.model import Model
from liger_perf_workflows.lab.model_experiments import DescribeModel, Description
from liger_perf_workflows.record import Refusal

_MOST_TINY_PARAMETERS, _MOST_LAYERS_FOR_A_KIND = 2**26, 12


def describe_model(experiment: DescribeModel, task: ChildTask) -> Description:
    given, notes = (experiment.config, []) if experiment.config is not None else configs.named(experiment.name, task)
    if "quantization_config" in given:
        notes.append("The config's quantization is left out.")
    if "auto_map" in given:
        notes.append("The config's remote code is left out: this is transformers' own model of its type.")
    try:
        settings = (
            _with_each_kind_of_layer(given) if experiment.tiny else configs.completed(given, experiment.layers, False)
        )
        model = _model(experiment, settings, notes)
    except Refusal:
        raise
    except Exception as error:
        what = f"{'a tiny copy of ' * experiment.tiny}`{experiment.name}`"
        raise Refusal(f"transformers can't build {what} from its config. {describe(error)}") from error
    if experiment.tiny and model.parameters > _MOST_TINY_PARAMETERS:
        raise Refusal(f"`{experiment.name}` can't be made tiny: {model.parameters:,} parameters are left.")
    return Description(model=model, gpu_bytes=torch.cuda.get_device_properties(0).total_memory)


def _with_each_kind_of_layer(given: Settings) -> Settings:
    """Where no list in the config says which layer is of which kind, the first few are kept."""
    shallow, full = configs.completed(given, None, True), configs.config_of(configs.completed(given, None, False))
    with suppress(Exception):
        depth = min(full.get_text_config().num_hidden_layers, _MOST_LAYERS_FOR_A_KIND)
        kinds = _classes_in(configs.completed(given, depth, True))
        if _classes_in(shallow) < kinds:
            deeper = (configs.completed(given, layers, True) for layers in range(3, depth + 1))
            return next(each for each in deeper if _classes_in(each) == kinds)
    return shallow


def _classes_in(settings: Settings) -> set[type]:
    with torch.device("meta"):
        return set(map(type, configs.auto_class(config := configs.config_of(settings)).from_config(config).modules()))


def _model(experiment: DescribeModel, settings: Settings, notes: list[str]) -> Model:
    config = configs.config_of(settings)
    if (kind := configs.auto_class(config)) is None:
        raise Refusal(f"`{experiment.name}` is not a causal language model: transformers has no such head for it.")
    with torch.device("meta"):
        built = kind.from_config(config)
    text = config.get_text_config()
    layers = getattr(text, "num_hidden_layers", 1)
    stacks = (each for each in built.modules() if isinstance(each, torch.nn.ModuleList) and len(each) == layers)
    return Model(
        name=experiment.name,
        model_type=settings["model_type"],
        config=settings,
        layers=layers,
        parameters=_parameters(built),
        layer_parameters=max(map(_parameters, stacks), default=0),
        longest_sequence=getattr(text, "max_position_embeddings", None),
        is_causal=kind.__name__.endswith("CausalLM"),
        notes=notes,
    )


def _parameters(module: torch.nn.Module) -> int:
    return sum(each.numel() for each in module.parameters())
