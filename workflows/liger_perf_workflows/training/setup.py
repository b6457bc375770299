"""From a request to the model and the batch that this machine will run."""

from collections.abc import Callable
from functools import partial

from liger_perf_workflows.cases.model import COPIES_OF_A_PARAMETER, DTYPE_BYTES, Config, Model, Training
from liger_perf_workflows.judging import wording
from liger_perf_workflows.judging.preflight import check_family
from liger_perf_workflows.lab.model_experiments import DescribeModel, Description
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.liger.name_graph import Package
from liger_perf_workflows.liger.patched_models import patch_functions
from liger_perf_workflows.options.model_requests import ModelRequest, StepRequest, read_config
from liger_perf_workflows.record import Refusal

TINY_BATCH, TINY_SEQUENCE = 2, 9
# Of the GPU's memory, for the weights, their gradients and the optimizer's state.
_ROOMY = 0.85
NO_LONGER_FITS = "The step itself no longer fits this runner's GPU."


def config_for(lab: Lab, request: ModelRequest) -> Config | None:
    is_fetched = request.config is None and request.is_on_the_hub
    return read_config(lab.hub_config(request.model)) if is_fetched else request.config


def tiny_training(lab: Lab, name: str, config: Config | None = None, dtype: str = "float32") -> Training:
    model = lab.run(DescribeModel(name=name, config=config, tiny=True)).model
    return Training(model=model, batch_size=TINY_BATCH, seq_len=TINY_SEQUENCE, dtype=dtype)


def training_for(lab: Lab, request: StepRequest, may_cut: bool = False) -> Training:
    """With `may_cut`, a model that is too large loses layers."""
    return any_training_for(lab, request, may_cut, partial(_refuse_unpatched, lab))


def any_training_for(
    lab: Lab, request: StepRequest, may_cut: bool = False, check: Callable[[Model], None] = lambda model: None
) -> Training:
    check_family(machine := lab.machine(), request.gpu)
    asked = DescribeModel(name=request.model, config=config_for(lab, request), layers=request.num_layers)
    if machine.simulated:
        # Triton's interpreter has no bfloat16.
        training = tiny_training(lab, asked.name, asked.config)
        check(training.model)
        return training.model_copy(update={"checkpointing": request.checkpointing})
    found = lab.run(asked)
    check(model := found.model)
    if may_cut and 0 < (layers := model.layers_that_fit(request.dtype, _ROOMY * found.gpu_bytes)) < model.layers:
        model = with_layers(lab, model, layers)
    elif model.layers_that_fit(request.dtype, found.gpu_bytes) < model.layers:
        raise _too_large(found, request.dtype)
    sizes = request.model_dump(include={"batch_size", "seq_len", "dtype", "checkpointing"})
    if request.seq_len == StepRequest.model_fields["seq_len"].default > (model.longest_sequence or request.seq_len):
        # Half, since some models reserve a few of their positions.
        sizes["seq_len"] = (model.longest_sequence or 0) // 2
    return Training(model=model, compiled=request.compile, **sizes)


def with_layers(lab: Lab, model: Model, layers: int) -> Model:
    cut = lab.run(DescribeModel(name=model.name, config=model.config, layers=layers)).model
    return cut.model_copy(update={"notes": model.notes})


def does_not_fit(training: Training) -> Refusal:
    ways = [
        *[f"`batch_size={training.batch_size // 2}`"] * (training.batch_size > 1),
        f"`seq_len={max(training.seq_len // 2, 2)}`",
        *["`checkpointing=on`"] * (not training.checkpointing),
        *[f"`num_layers={training.model.layers // 2}`"] * (training.model.layers > 1),
    ]
    return Refusal(f"A step of `{training.model.name}` ({training.label}) runs out of memory. Try {' or '.join(ways)}.")


def _too_large(found: Description, dtype: str) -> Refusal:
    model, layers = found.model, found.model.layers_that_fit(dtype, _ROOMY * found.gpu_bytes)
    needed = model.parameters * COPIES_OF_A_PARAMETER * DTYPE_BYTES[dtype]
    return Refusal(
        f"`{model.name}` doesn't fit: its weights, gradients and optimizer state take {wording.gigabytes(needed)}, and "
        f"the GPU has {wording.gigabytes(found.gpu_bytes)}. "
        + (f"Try `num_layers={layers}` with `checkpointing=on`." if layers else "Not even one of its layers fits.")
    )


def _refuse_unpatched(lab: Lab, model: Model) -> None:
    if model.model_type not in patch_functions(Package.of(lab)):
        name = model.model_type
        raise Refusal(f"This checkout's Liger doesn't patch `{name}` models. `autopatch {name}` would add that.")
