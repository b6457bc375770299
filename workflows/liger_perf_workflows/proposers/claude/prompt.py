"""What a model is told in a search: at its start, and of each draft that it submits."""

from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path

from liger_perf_workflows.cases.case import Argument, Case, DtypeSpec, TensorSpec
from liger_perf_workflows.judging import wording
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.liger.importers import names_imported_from
from liger_perf_workflows.liger.paths import SHARED_HELPERS, locate
from liger_perf_workflows.liger.top_level_names import definitions_in
from liger_perf_workflows.proposers.claude.figures import about_kernels, about_variant, one_for_each_width, plain
from liger_perf_workflows.proposers.claude.sources import helpers
from liger_perf_workflows.proposers.claude.tools import ORIGINAL
from liger_perf_workflows.revision import as_told_to_a_model
from liger_perf_workflows.search.notebook import Notebook
from liger_perf_workflows.search.ranking import Ranking
from liger_perf_workflows.search.records import Profile, SearchRecord
from liger_perf_workflows.search.reports.profile import profile_message
from liger_perf_workflows.search.reports.results import target_note
from liger_perf_workflows.text import markdown

_LATEST_DIFFS = 8
_UNTIMED = (
    "That GPU is simulated, so nothing is timed. The ranking and the guardrails on time use a count of bytes "
    "moved, launches and spills. It is a poor guide: write what would be fastest on the real GPU."
)
_REVISING = (
    "The last of those is about `{}`. Make that change to it, change nothing else, and submit the draft even if it is "
    "slower. Nothing will be swept. Its technique and hypothesis become the pull request's text, so they describe the "
    "whole diff. If it can't be done, submit nothing and say why."
)


def instructions() -> str:
    return "\n".join(Path(__file__).with_name(name).read_text(encoding="utf-8") for name in ("rules.md", "guide.md"))


def briefing(lab: Lab, ranking: Ranking, profile: Profile) -> str:
    request, search_record = ranking.request, ranking.search_record
    files, shapes = locate(request.kernel, lab), search_record.shapes
    originals = {path: lab.read(path) for path in files.own}
    this_attempt = {"machine": search_record.machine, "shapes": shapes, "traces": search_record.traces}
    own = {name for file in originals.items() for name, its in definitions_in(*file).items() if not its.stands_for}
    used_elsewhere = ", ".join(map(markdown.code, sorted(own & names_imported_from(lab, originals)))) or "nothing"
    imported = [f"# {name}\n{code}" for name, code in helpers(lab, originals).items()]
    return plain(
        "# The job",
        f"Optimize `{request.kernel}`. The goal is `{request.goal}`: variants are ranked by {wording.goal(request)}, "
        f"as a geometric mean over {', '.join(case.label for case in shapes.regime)}{wording.models_too(shapes)}.",
        target_note(ranking, None),
        "" if request.extra_memory is None else f"This job allows {request.extra_memory:g}% more peak memory.",
        _gpu(search_record.machine),
        _UNTIMED * search_record.machine.simulated,
        f"The largest of those calls is `{_call(shapes.headline)}`. Other dtypes, sizes and flags are verified too.",
        f"# The editable files, version `{ORIGINAL}`",
        *_files(originals),
        f"You may also add to `{SHARED_HELPERS}`. The op's tests are in `{files.tests}`.",
        f"The rest of the library imports these from them, so they must go on working as they do: {used_elsewhere}.",
        *(
            ["# Helpers that they import (not editable)", markdown.block("\n\n".join(imported), "python")]
            * bool(imported)
        ),
        "# The original's profile",
        profile_message(request, profile.model_copy(update=this_attempt)),
        "# The compiler's figures for the original",
        *(about_kernels(case, ranking.reading(None, case)) for case in one_for_each_width(ranking)),
    )


def notes(notebook: Notebook) -> str:
    ranking, record = notebook.ranking, notebook.search_record
    with_diff = {each.name for each in record.variants[-_LATEST_DIFFS:]}
    leader = ranking.leader or ranking.named(record.revised)
    return plain(
        "# The notebook",
        *(about_variant(ranking, each, each.name in with_diff) for each in record.variants),
        "" if record.variants else "No variant has been tried yet.",
        "\n".join(f"- {note}" for note in record.notes),
        *([f"# The files that `{leader.name}` changes", *_files(leader.patch.sources)] if leader else []),
        _earlier_drafts(record),
        as_told_to_a_model(notebook.request.revisions),
        "# Your turn",
        _REVISING.format(record.revised) if record.revised else "",
        _standing(notebook),
    )


def outcome(notebook: Notebook, draft: str) -> str:
    """Of a submitted draft, and of its follow-ups."""
    ranking = notebook.ranking
    own = next(each for each in ranking.offered if each.draft == draft)
    later = takewhile(lambda each: each.is_follow_up, ranking.offered[ranking.offered.index(own) + 1 :])
    gated = "It changed what other GPUs run, so it was put behind a check of the architecture." * own.was_gated
    return plain(*(about_variant(ranking, each, False) for each in (own, *later)), gated, _standing(notebook))


def _earlier_drafts(record: SearchRecord) -> str:
    listed = [f"- `{name}`: {each.technique}" for name, each in record.drafts.items()]
    return "\n".join([f"These drafts exist, so your first will be `d{len(listed) + 1}`:", *listed]) * bool(listed)


def _standing(notebook: Notebook) -> str:
    leader = notebook.ranking.leader
    return (
        f"The version to beat is `{leader.name if leader else ORIGINAL}`. "
        f"You may submit {wording.counted(notebook.budget_left, 'more draft')}."
    )


def _gpu(machine: Machine) -> str:
    major, minor = machine.capability
    how = (
        f'`infer_device_arch()` of `liger_kernel.utils` returns "{machine.liger_arch}" on it.'
        if machine.liger_arch
        else "This checkout has no helper that names a GPU: ask `torch.cuda.get_device_capability`, on NVIDIA only."
    )
    return (
        f"The GPU: {machine.gpu}, compute capability {major}.{minor}, {machine.multiprocessors} multiprocessors, each "
        f"with {machine.threads_per_multiprocessor} threads and {machine.shared_bytes_per_multiprocessor} bytes of "
        f"shared memory. {how} The toolchain: torch {machine.torch}, Triton {machine.triton}."
    )


def _call(case: Case) -> str:
    def described(argument: Argument) -> str:
        if isinstance(argument, TensorSpec):
            return f"{argument.dtype}{list(argument.shape)}{' with gradient' * argument.requires_grad}"
        return argument.dtype_name if isinstance(argument, DtypeSpec) else repr(argument)

    return f"{case.op}.apply({', '.join(map(described, case.args))})"


def _files(sources: Mapping[str, str]) -> list[str]:
    return [f"`{path}`:\n\n{markdown.block(source, 'python')}" for path, source in sources.items()]
