"""`liger-perf kernels`: what works for each kernel of the checkout."""

from pathlib import Path
from typing import Any

from liger_perf_runners.lab.checkout import find_source
from liger_perf_runners.lab.local import open_lab
from liger_perf_runners.terminal.screen import Terminal
from liger_perf_workflows.judging.survey import support_for
from liger_perf_workflows.liger.paths import kernel_names
from liger_perf_workflows.options.parsing import parse_request
from liger_perf_workflows.request import Device
from liger_perf_workflows.text import markdown


def run(
    names: list[str], terminal: Terminal, repo: Path | None, device: Device, try_them: bool
) -> tuple[int, list[dict[str, Any]]]:
    supports = []
    with open_lab(*find_source(repo), device) as lab, terminal.progress("Kernels") as observer:
        known = kernel_names(lab)
        kernels = [parse_request(name, []).kernel for name in names] or known
        if known:
            # A missing GPU is one refusal, not a row for each kernel.
            lab.machine(known[0])
        for done, kernel in enumerate(kernels):
            observer.step(kernel, done, len(kernels))
            supports.append(support_for(lab, kernel, try_them))
    rows = (
        [markdown.code(each.kernel), ", ".join(each.works) or "nothing", markdown.text(each.note)] for each in supports
    )
    usable = sum("optimize" in each.works for each in supports)
    basis = "One call of each was traced and verified." if try_them else "Their calls were recorded, but not run."
    summary = f"**{usable} of {len(supports)} kernels can be optimized.** {basis}"
    terminal.show(
        markdown.paragraphs(summary, markdown.table(["Kernel", "Works", "Note"], rows), lab.isolation_warning)
    )
    return 0, [each.model_dump() for each in supports]
