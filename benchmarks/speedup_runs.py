"""The suite's jobs, with their targets and their PyTorch versions."""

from dataclasses import dataclass
from pathlib import Path

from liger_perf_workflows.cases import TensorSpec
from liger_perf_workflows.experiments import Measure, RecordScript

RECORDINGS = Path(__file__).parent / "recordings"


@dataclass(frozen=True)
class Run:
    kernel: str
    options: str
    # What the winner has to reach: a speed-up, and at most this share of the original's peak memory.
    least_speedup: float | None = None
    most_memory: float | None = None
    release: str = "0.8.7"
    # A folder of benchmarks/recordings. Its patches are then the job's only variants.
    recording: str | None = None

    @property
    def replayed(self) -> list[Path]:
        return sorted((RECORDINGS / self.recording).glob("*.patch")) if self.recording else []


WIDE_BACKWARD = "scope=backward rows=2048 hidden_size="
RUNS = {
    "published": Run("fused_add_rms_norm", f"{WIDE_BACKWARD}16384 dtype=float32", 3.35, 1.0, "0.7.0"),
    "wide_rows": Run("fused_add_rms_norm", f"{WIDE_BACKWARD}32768 dtype=bfloat16", 3.0),
    "jsd": Run("jsd", "rows=2048", 2.0),
    "jsd_memory": Run("jsd", "rows=2048 goal=memory", most_memory=0.85),
    "group_norm": Run("group_norm", "model=suite", 2.0),
    "geglu_14336": Run("geglu", "rows=8192 intermediate_size=14336", 1.07),
    "geglu_18944": Run("geglu", "rows=8192 intermediate_size=18944", 1.54),
    "rms_norm_4096": Run("rms_norm", "rows=8192 hidden_size=4096", 1.14),
    "rms_norm_1024": Run("rms_norm", "rows=8192 hidden_size=1024", 1.45),
    "layer_norm": Run("layer_norm", "rows=8192 hidden_size=4096", 1.12),
    "fused_add_rms_norm": Run("fused_add_rms_norm", "rows=8192 hidden_size=4096", 1.09),
    # These have little room, and no target. They show how Liger stands against torch.compile.
    "swiglu": Run("swiglu", "rows=8192 intermediate_size=14336"),
    "relu_squared": Run("relu_squared", "rows=8192 width=14336"),
    "kl_div": Run("kl_div", "rows=2048"),
    "tvd": Run("tvd", "rows=2048"),
    "cross_entropy": Run("cross_entropy", "rows=4096 dtype=bfloat16"),
}
# One reply each, to a dry run's request, so they have no target.
RUNS |= {
    f"{name}_replayed": Run(RUNS[name].kernel, RUNS[name].options, recording=recording)
    for name, recording in {"wide_rows": "wide_rows", "jsd": "jsd", "group_norm": "group_norm_wide"}.items()
}

# For torch.compile, over each op's own arguments. Liger's scripts have a peer only at their own shapes.
# The other kernels have theirs in exceptions.toml.
_F = "torch.nn.functional"
DEFINITIONS = {
    "rms_norm": f"lambda x, w, eps, *_: {_F}.rms_norm(x, w.shape, w, eps)",
    "layer_norm": f"lambda x, w, b, eps, *_: {_F}.layer_norm(x, w.shape, w, b, eps)",
    "group_norm": f"lambda x, w, b, channels, groups, eps: {_F}.group_norm(x, groups, w, b, eps)",
    "relu_squared": "lambda x, *_: x.relu() ** 2",
    "cross_entropy": f"lambda x, labels, *_: {_F}.cross_entropy(x, labels)",
    "jsd": "lambda q, p, *_: (p.exp() * (p - (m := ((p.exp() + q.exp()) / 2).log())) + q.exp() * (q - m)).sum()"
    " / (2 * len(q))",
}


class SuiteLab:
    """A lab that compiles the definitions above as the op's peer.

    Its group_norm script also knows 64×128×4096 in 32 groups: no job option reaches the channels.
    """

    def __init__(self, lab):
        self._lab = lab

    def __getattr__(self, name):
        return getattr(self._lab, name)

    def run(self, experiment):
        if isinstance(experiment, Measure) and experiment.compiled_peer:
            experiment = experiment.model_copy(
                update={"peer": "definition", "definition": DEFINITIONS.get(experiment.kernel, "")}
            )
        result = self._lab.run(experiment)
        if not isinstance(experiment, RecordScript) or experiment.kernel != "group_norm":
            return result
        case = result.own[-1]
        shapes = ((64, 128, 4096), (128,), (128,))
        tensors = [TensorSpec(**dict(old) | {"shape": new}) for old, new in zip(case.tensors, shapes, strict=True)]
        case = case.model_copy(update={"args": (*tensors, 128, 32, case.args[-1]), "point": None, "origin": "suite"})
        return result.model_copy(update={"by_model": result.by_model | {"suite": [case]}})
