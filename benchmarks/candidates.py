"""For every kernel: is each source rewrite that applies to it right, and does it compile?

    python -m benchmarks.candidates [--device cpu] [NAME ...]

A name is a kernel of 0.8.7, or KERNEL@RELEASE. Each rule is applied wherever it can be, with its untuned settings, and
then all rules together. Nothing is timed.
"""

import sys
from collections.abc import Iterator, Sequence

from benchmarks import common
from liger_perf_runners.lab.local import open_lab
from liger_perf_runners.terminal.verify import judge_patch
from liger_perf_workflows.judging.preflight import preflight
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.liger.releases import release
from liger_perf_workflows.options.kernel_requests import SearchRequest
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.proposers.rewrites.catalog import RULES
from liger_perf_workflows.proposers.rewrites.rule import Rule
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.source.op_files import Project


def rewritten(original: Project, rules: Sequence[Rule]) -> Patch:
    project = original
    for rule in rules:
        for subject in [each.subject for each in rule.find(project)]:
            if rewrite := next((each for each in rule.find(project) if each.subject == subject), None):
                sources = rewrite.sources(project, suggestions=True)
                project = project if project.objection_to(sources) else Project(sources, project.others)
    return original.patch_to(project.sources)


def patches(lab: Lab, kernel: str) -> dict[str, Patch]:
    original = Project.of(kernel, lab)
    alone = {rule.name: patch for rule in RULES if (patch := rewritten(original, [rule])).files}
    return alone | ({"together": rewritten(original, RULES)} if len(alone) > 1 else {})


def verdicts(lab: Lab, kernel: str) -> Iterator[tuple[str, dict]]:
    request = SearchRequest(kernel=kernel)
    for name, patch in patches(lab, kernel).items():
        try:
            machine = preflight(lab, request)
            judged = judge_patch(lab, request, lab.restyle(patch), common.Log(f"{kernel}, {name}"))
        except Refusal as refusal:
            yield name, {"verdict": "refused", "reason": str(refusal), "holds": False}
            continue
        row = judged.model_dump(include={"verdict", "reason", "cases", "lines_not_run"})
        yield name, row | {"gpu": machine.gpu, "holds": judged.verdict == "right" and not judged.lines_not_run}


def main() -> int:
    arguments = common.parser(__doc__, "Kernels").parse_args()
    liger = common.checkout(arguments)
    results = common.Results(arguments.out / f"candidates_{arguments.device}.json")
    for name in arguments.names or common.complete_kernels(liger):
        kernel, _, version = name.partition("@")
        with open_lab(release(version) if version else liger, name, arguments.device) as lab:
            for rule, row in verdicts(lab, kernel):
                results.add(f"{name} {rule}", row)
    return results.exit_status


if __name__ == "__main__":
    sys.exit(main())
