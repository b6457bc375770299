"""The suite's jobs, each with the options that `liger-perf optimize` takes for it, and its target."""

from dataclasses import dataclass
from pathlib import Path

RECORDINGS = Path(__file__).parent / "recordings"


@dataclass(frozen=True)
class Run:
    kernel: str
    options: str
    # What the winner has to reach: a speed-up, as a geometric mean over the job's shapes.
    least_speedup: float | None = None
    release: str = "0.8.7"
    # A folder of benchmarks/recordings. Its patches are the job's first variants.
    recording: str | None = None
    draft: str = "*"

    @property
    def command(self) -> str:
        variants = (f"--variant {each.name}" for each in self.replayed)
        return " ".join(["liger-perf optimize", self.kernel, *self.options.split(), *variants])

    @property
    def replayed(self) -> list[Path]:
        return sorted((RECORDINGS / self.recording).glob(f"{self.draft}.patch")) if self.recording else []


WIDE_BACKWARD = "scope=backward rows=2048 hidden_size="
RUNS = {
    "published": Run("fused_add_rms_norm", f"{WIDE_BACKWARD}16384 dtype=float32", 3.35, "0.7.0"),
    "wide_rows": Run("fused_add_rms_norm", f"{WIDE_BACKWARD}32768 dtype=bfloat16", 3.0),
    "jsd": Run("jsd", "rows=2048", 2.0),
    "fused_linear_cross_entropy": Run("fused_linear_cross_entropy", "", 2.2),
    "fused_linear_cross_entropy_1024": Run(
        "fused_linear_cross_entropy", "rows=8192 hidden_size=1024 vocab_size=151936 memory=+25%", 3.0
    ),
    "fused_linear_jsd": Run("fused_linear_jsd", "", 2.0),
    "fused_linear_kl_div": Run("fused_linear_kl_div", "", 1.3),
    "group_norm": Run("group_norm", "rows=64 num_channels=128 num_groups=32 width=4096", 2.0),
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
# The other kernels of 0.8.7 that can be profiled, at their scripts' shapes.
OTHERS = """attn_res chunked_grpo_loss cosine_similarity_loss cpo_loss dpo_loss dyt fused_linear_score_centering
fused_moe fused_neighborhood_attention grpo_loss jsd_loss kto_loss llama4_rope mlp modulated_rms_norm
multi_token_attention orpo_loss poly_norm qwen2vl_mrope rope simpo_loss softmax sparsemax""".split()  # noqa: SIM905
RUNS |= {kernel: Run(kernel, "") for kernel in OTHERS}
# One reply each, to a dry run's request, so they have no target.
RUNS |= {
    f"{name}_replayed": Run(RUNS[name].kernel, f"{RUNS[name].options} variants=1", recording=recording)
    for name, recording in {"wide_rows": "wide_rows", "group_norm": "group_norm_wide"}.items()
}
# The best draft that Claude submitted in a dry run's conversation. Its launch settings are swept.
_DRAFTS = {"cross_entropy": (1.45, "d4"), "sparsemax": (3.0, "d3"), "llama4_rope": (2.0, "d3"), "attn_res": (1.5, "d2")}
RUNS |= {
    f"{kernel}_replayed": Run(kernel, "goal=speed only=sweeps", least_speedup, recording=kernel, draft=draft)
    for kernel, (least_speedup, draft) in _DRAFTS.items()
}
