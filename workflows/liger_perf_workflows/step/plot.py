"""A step as a picture: both versions' time, and each op's beside its limit."""

import io

from liger_perf_workflows.training.steps import MeasuredStep

STEP_PLOT = "plots/step.png"


def step_plot(step: MeasuredStep) -> bytes:
    from matplotlib.figure import Figure  # Late: the bot installs without it.

    figure = Figure(figsize=(11, 3.6), dpi=110, layout="constrained")
    whole, ops = figure.subplots(1, 2)
    versions = {name: its for name, its in (("Hugging Face", step.plain), ("Liger", step.liger)) if its.timed}
    in_ops = [sum(op.gpu_us for op in its.profile.ops) for its in versions.values()]
    on_gpu = [its.busy * its.step_us for its in versions.values()]
    layers = {
        "the GPU waits": ([its.step_us for its in versions.values()], "#dddddd"),
        "other kernels": (on_gpu, "#9ecae9"),
        # Each bar covers the start of the one before.
        "Liger's ops": (in_ops, "#f58518"),
    }
    for label, (us, colour) in layers.items():
        whole.barh(list(versions), [each / 1000 for each in us], color=colour, label=label)
    kernels = [each.kernel for each in step.shares]
    ops.barh(kernels, [each.op.gpu_us / 1000 for each in step.shares], color="#f58518", label="GPU time")
    ops.barh(kernels, [(each.limit_us or 0) / 1000 for each in step.shares], 0.3, color="#444444", label="its limit")
    for axes, title in ((whole, "The step"), (ops, "Liger's ops in it")):
        axes.set(title=title, xlabel="ms")
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=3)
    figure.suptitle(f"{step.training.model.name} ({step.training.label}) on {step.machine.gpu}", parse_math=False)
    figure.savefig(image := io.BytesIO(), format="png")
    return image.getvalue()
