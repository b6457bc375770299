"""A Hugging Face model as its config describes it, and the ways in which it is trained."""

from enum import StrEnum

from pydantic import JsonValue

from liger_perf_workflows.record import Record

Config = dict[str, JsonValue]

# Its weight, its gradient and AdamW's two moments.
COPIES_OF_A_PARAMETER = 4
DTYPE_BYTES = {"bfloat16": 2, "float16": 2, "float32": 4}
# Settings of a mixture of experts: how many it has, and how many each token is sent to.
ALL_EXPERTS = r".*(n_routed|num|num_local)_experts"
CHOSEN_EXPERTS = r".*(experts_per_tok(en)?|top_?k|top_k_experts|moe_k|num_selected_experts)"
TEXT_ONLY = "It was given only text, so no tower for images or sound ran."


class Model(Record):
    # As its user named it.
    name: str
    model_type: str
    config: Config
    layers: int
    parameters: int
    # Those of the parameters that lie in the layers.
    layer_parameters: int
    longest_sequence: int | None
    is_causal: bool = True
    # By the use that stands for it: what is changed in the config.
    other_settings: dict[str, Config] = {}
    notes: list[str] = []

    def layers_that_fit(self, dtype: str, free_bytes: float) -> int:
        room = free_bytes / (COPIES_OF_A_PARAMETER * DTYPE_BYTES[dtype]) - (self.parameters - self.layer_parameters)
        return min(max(int(room * self.layers / max(self.layer_parameters, 1)), 0), self.layers)


class Training(Record):
    """All that decides the work of a step."""

    model: Model
    batch_size: int
    seq_len: int
    dtype: str
    checkpointing: bool = False
    compiled: bool = False

    @property
    def tokens(self) -> int:
        return self.batch_size * self.seq_len

    @property
    def label(self) -> str:
        switches = {"checkpointing": self.checkpointing, "torch.compile": self.compiled}
        sizes = [
            f"{self.model.layers} layer{'s' * (self.model.layers != 1)}",
            f"{self.batch_size}×{self.seq_len} tokens",
            self.dtype,
        ]
        return ", ".join([*sizes, *(name for name, is_on in switches.items() if is_on)])


class Use(StrEnum):
    """What a trainer asks of a model's forward."""

    TRAINING = "training"
    IGNORED_LABELS = "padding and ignored labels"
    SHIFTED_LABELS = "`shift_labels`"
    ACCUMULATION = "gradient accumulation"
    CHECKPOINTING = "gradient checkpointing"
    OTHER_TYING = "the head's weight tied the other way"
    MORE_ARGUMENTS = "embeddings, positions and hidden states"
    TUPLES = "`return_dict=False`"
    EVALUATION = "evaluation"
    GENERATION = "a cached next token"
    ADAPTERS = "adapters on its linear layers"
    ADAPTER_ON_THE_HEAD = "an adapter on its head"
    HOOK_ON_THE_HEAD = "a hook on its head"
    HEAD_ALONE = "only its head trained"
    OWN_LOSS = "a `loss_function` of the user's"
    EARLIER_LOSS = "a `loss_function` from before the patch"
    LOSS_OF_A_SUBCLASS = "a subclass's `loss_function`"
    OTHER_SETTINGS = "settings that aren't the defaults"
    OTHER_ACTIVATION = "another activation"


# Liger's own fused forwards get these wrong.
USES_OF_THE_HEAD = (
    Use.ADAPTER_ON_THE_HEAD,
    Use.HOOK_ON_THE_HEAD,
    Use.HEAD_ALONE,
    Use.OWN_LOSS,
    Use.EARLIER_LOSS,
    Use.LOSS_OF_A_SUBCLASS,
)
# The others need their settings.
RARER_USES = (*USES_OF_THE_HEAD, Use.OTHER_SETTINGS, Use.OTHER_ACTIVATION)


class Trial(Record):
    use: Use = Use.TRAINING
    # Liger patches the classes before the model is built, and not the instance after.
    by_class: bool = False
    # Those of the patch function's flags that differ from their defaults.
    flags: dict[str, bool] = {}
    # What is changed in the config.
    settings: Config = {}

    @property
    def label(self) -> str:
        flags = (f"`{name}={value}`" for name, value in self.flags.items())
        settings = [f"`{name}={value}`" for name, value in self.settings.items()]
        use = f"a config with {settings[0]}" if len(settings) == 1 else self.use
        return ", ".join([use, f"patched by {'class' if self.by_class else 'instance'}", *flags])

    @property
    def unpatched(self) -> "Trial":
        return Trial(use=self.use, settings=self.settings)
