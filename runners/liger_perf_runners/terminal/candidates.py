"""`liger-perf candidates`: a kernel's rewrites and the sizes that its host chooses. It runs none of its code."""

from contextlib import suppress
from pathlib import Path

import libcst

from liger_perf_runners.lab.checkout import find_source
from liger_perf_runners.lab.style import restyle
from liger_perf_runners.terminal.screen import Terminal
from liger_perf_workflows.judging.preflight import unknown_kernel
from liger_perf_workflows.lab.protocol import StyleFailed
from liger_perf_workflows.liger.paths import Folder, kernel_names, locate
from liger_perf_workflows.proposers.host_sizes.choices import likely_sizes, with_code
from liger_perf_workflows.proposers.rewrites.catalog import rewrites
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.source.op_files import Project


def run(kernel: str, terminal: Terminal, repo: Path | None) -> tuple[int, list[dict[str, str]]]:
    source, _ = find_source(repo)
    project, found = _read(source, kernel), []

    def show(rule: str, about: str, sources: dict[str, str]) -> None:
        patch = project.patch_to(sources)
        # A change that the style check objects to is still worth a look.
        with suppress(StyleFailed):
            patch = restyle(source, patch)
        terminal.say(f"{rule}, {about}\n\n{patch.diff}")
        found.append({"rule": rule, "diff": patch.diff})

    for rule, rewrite in rewrites(project):
        sources = rewrite.sources(project, suggestions=True)
        if objection := project.objection_to(sources):
            terminal.say(f"{rule.name}, in {rewrite.subject}, is left out. {objection}")
            continue
        show(rule.name, f"in {rewrite.subject}. For {' or '.join(rule.answers)}: {rule.hypothesis}", sources)
    for choice in likely_sizes(project):
        about = f"in {choice.host.name}. `{choice.name}` sets the turns of a loop, and here it is doubled."
        show("host-size", about, with_code(project, {choice: f"{choice.name} *= 2"}))
    if found:
        terminal.say("These are neither verified nor timed. `liger-perf optimize` does both, and tunes their settings.")
    else:
        terminal.say(f"No rewrite applies to `{kernel}`.")
    return 0, found


def _read(source: Path, kernel: str) -> Project:
    tree = Folder(source)
    try:
        if not locate(kernel, tree).own:
            raise unknown_kernel(kernel, kernel_names(tree))
        return Project.of(kernel, tree)
    except (libcst.ParserSyntaxError, UnicodeDecodeError) as error:
        raise Refusal(f"The source of `{kernel}` can't be read: {str(error).splitlines()[0]}") from error
