"""The profile as a picture: each pass against the GPU's measured ceilings."""

import io
from typing import TYPE_CHECKING

from liger_perf_workflows.lab.machine import Ceilings
from liger_perf_workflows.lab.readings import Traffic
from liger_perf_workflows.request import Pass
from liger_perf_workflows.search.records import Profile

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ROOFLINE = "plots/roofline.png"

_COLOURS = {Pass.FORWARD: "#4c78a8", Pass.BACKWARD: "#f58518"}
_ROOF = "#444444"


def roofline_plot(kernel: str, profile: Profile) -> bytes:
    """The roofline proper needs a count of operations. The panel of bandwidth doesn't, and is always drawn."""
    from matplotlib.figure import Figure  # Late: the bot installs without it.

    assert profile.traces.ceilings
    points = _counted_passes(profile)
    figure = Figure(figsize=(11 if points else 6.5, 4.2), dpi=110, layout="constrained")
    panels = figure.subplots(1, 1 + bool(points), squeeze=False)[0]
    if points:
        _draw_roofline(panels[0], points, profile.traces.ceilings, profile.shapes.headline.label)
    _draw_bandwidth(panels[-1], profile, profile.traces.ceilings)
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#eeeeee")
        axes.legend(frameon=False, loc="lower right")
    figure.suptitle(f"{kernel} on {profile.machine.gpu}")
    image = io.BytesIO()
    figure.savefig(image, format="png")
    return image.getvalue()


def _counted_passes(profile: Profile) -> dict[Pass, tuple[Traffic, float]]:
    """The least bytes; PyTorch's matrix products and the operations that Nsight counted; and the microseconds."""
    trace, points = profile.traces.of(profile.shapes.headline), {}
    for which, work in trace.work.items():
        names = {launch.name for launch in trace.reading.launches if launch.in_pass is which}
        operations = work.operations + sum(
            its.operations for name, its in profile.counters.work.items() if name in names
        )
        if operations and work.bytes_moved and (us := trace.reading.cost(which)):
            points[which] = (Traffic(bytes_moved=work.bytes_moved, operations=operations), us)
    return points


def _draw_roofline(axes: "Axes", points: dict[Pass, tuple[Traffic, float]], ceilings: Ceilings, label: str) -> None:
    ridge = ceilings.operations_per_us / ceilings.bytes_per_us
    intensities = {which: work.operations / work.bytes_moved for which, (work, _) in points.items()}
    corners = [min(ridge, *intensities.values()) / 4, ridge, max(ridge, *intensities.values()) * 4]
    roof = [min(each * ceilings.bytes_per_us, ceilings.operations_per_us) / 1e6 for each in corners]
    axes.loglog(corners, roof, color=_ROOF, label="a copy, then a 16-bit matrix product")
    for which, (work, us) in points.items():
        axes.plot(intensities[which], work.operations / us / 1e6, "o", color=_COLOURS[which], label=which)
    axes.set(title=f"Roofline at {label}", xlabel="Operations for each byte that must move", ylabel="TFLOP/s")


def _draw_bandwidth(axes: "Axes", profile: Profile, ceilings: Ceilings) -> None:
    axes.axhline(ceilings.bytes_per_us / 1e6, color=_ROOF, label="a copy")
    for which, colour in _COLOURS.items():
        passes = [(each.work[which].bytes_moved, each.reading.cost(which)) for each in profile.traces.cases]
        if passes := [(moved, us) for moved, us in passes if moved and us]:
            megabytes, rates = [moved / 2**20 for moved, _ in passes], [moved / us / 1e6 for moved, us in passes]
            axes.semilogx(megabytes, rates, "o", base=2, color=colour, alpha=0.8, label=which)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.set(title="Bandwidth at every shape", xlabel="MB that must move", ylabel="TB/s", ylim=(0, None))
