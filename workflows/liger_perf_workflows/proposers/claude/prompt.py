"""The request to a model. What stays the same through a search comes first, so that it is read from the cache."""

from pathlib import Path
from typing import Any

from liger_perf_workflows.cases.case import Argument, Case, DtypeSpec, TensorSpec
from liger_perf_workflows.judging import wording
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.lab.readings import Reading
from liger_perf_workflows.llm.records import Exchange
from liger_perf_workflows.llm.tokens import LONGEST_REPLY_TOKENS
from liger_perf_workflows.proposers.claude.reply import ORIGINAL, Reply, Sources
from liger_perf_workflows.proposers.claude.sources import helpers, names_used_elsewhere, versions
from liger_perf_workflows.search.ranking import Ranking
from liger_perf_workflows.search.records import Profile, Variant
from liger_perf_workflows.search.reports import tables
from liger_perf_workflows.search.reports.llm_use import failed_calls
from liger_perf_workflows.search.reports.profile import profile_message
from liger_perf_workflows.search.reports.results import target_note
from liger_perf_workflows.search.reports.variants import verdict_on
from liger_perf_workflows.text import markdown

# A reply and its judging together outlast the default of five minutes.
_CACHED = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
_LATEST_DIFFS = 8
_LONGEST_DIFF = 20_000
_LAUNCHES_SHOWN = 8
_LONGEST_KERNEL_NAME = 90
_REPAIR = (
    "That failed:\n\n{complaint}\n\nThis is the idea's one repair round. Find the cause and reply in the same form. "
    "If the idea can't be made to work, reply with no edits."
)


def request(model: str, exchange: Exchange) -> dict[str, Any]:
    instructions = (Path(__file__).with_name(name).read_text(encoding="utf-8") for name in ("rules.md", "guide.md"))
    messages = [{"role": "user", "content": [_text(exchange.briefing) | _CACHED, _text(exchange.notes)]}]
    if repair := exchange.repair:
        # The API refuses an empty block.
        messages.append({"role": "assistant", "content": [_text(repair.first_reply.strip() or "(nothing)")]})
        messages.append({"role": "user", "content": [_text(_REPAIR.format(complaint=repair.complaint))]})
    return {
        "model": model,
        "max_tokens": LONGEST_REPLY_TOKENS,
        "stream": True,
        "thinking": {"type": "adaptive"},
        "output_config": {"format": {"type": "json_schema", "schema": Reply.model_json_schema()}},
        "system": [_text("\n".join(instructions)) | _CACHED],
        "messages": messages,
    }


def briefing(lab: Lab, ranking: Ranking, profile: Profile) -> str:
    request, search_record = ranking.request, ranking.search_record
    originals, shapes = versions(lab, ranking)[ORIGINAL], search_record.shapes
    this_attempt = {"machine": search_record.machine, "shapes": shapes, "traces": search_record.traces}
    used_elsewhere = ", ".join(map(markdown.code, names_used_elsewhere(lab, originals))) or "nothing"
    imported = [f"# {name}\n{code}" for name, code in helpers(lab, originals).items()]
    return _plain(
        "# The job",
        f"Optimize `{request.kernel}`. The goal is `{request.goal}`: variants are ranked by {wording.goal(request)}, "
        f"as a geometric mean over {', '.join(case.label for case in shapes.regime)}.",
        target_note(ranking, None),
        "" if request.extra_memory is None else f"This job allows {request.extra_memory:g}% more peak memory.",
        _gpu(search_record.machine),
        f"The largest of those calls is `{_call(shapes.headline)}`. Other dtypes, sizes and flags are verified too.",
        f"# The editable files, version `{ORIGINAL}`",
        *_files(originals),
        f"The rest of the library imports these from them, so they must go on working as they do: {used_elsewhere}.",
        *(
            ["# Helpers that they import (not editable)", markdown.block("\n\n".join(imported), "python")]
            * bool(imported)
        ),
        "# The original's profile",
        profile_message(request, profile.model_copy(update=this_attempt)),
        "# The compiler's figures for the original",
        *(_kernels(case, ranking.reading(None, case)) for case in _one_for_each_width(ranking)),
    )


def notes(ranking: Ranking) -> str:
    variants, leader = ranking.search_record.variants, ranking.leader
    with_diff = {each.name for each in variants[-_LATEST_DIFFS:]}
    return _plain(
        "# The notebook",
        *(_variant_notes(ranking, each, each.name in with_diff) for each in variants),
        "" if variants else "No variant has been tried yet.",
        "\n".join(f"- {note}" for note in [*ranking.search_record.notes, *failed_calls(ranking.search_record.llm_use)]),
        *(
            [f"# The files that the leader changes, version `{leader.name}`", *_files(leader.patch.sources)]
            if leader
            else []
        ),
        "# Your turn",
        f"Offer the variant that is most likely to beat `{leader.name if leader else ORIGINAL}` by the widest margin.",
    )


def rejection(ranking: Ranking, variant: Variant) -> str:
    return _plain(
        _variant_notes(ranking, variant, with_diff=True),
        f"Line numbers are those of `{variant.name}`, which may serve as the repair's base.",
    )


def _variant_notes(ranking: Ranking, variant: Variant, with_diff: bool) -> str:
    headline, diff = ranking.search_record.shapes.headline, variant.patch.diff
    result = f"Rejected. {variant.rejection}" if variant.rejection else verdict_on(ranking, variant)
    parts = [
        f"## {variant.name}, from {variant.proposer}: {variant.technique}",
        variant.hypothesis,
        f"Result: {result}",
    ]
    if variant.measurements:
        parts.append(tables.before_and_after(variant.measurements, ranking.request.scope.timed_pass))
        parts.append(_kernels(headline, ranking.reading(variant, headline)))
    if with_diff:
        cut = "\n(cut short)" * (len(diff) > _LONGEST_DIFF)
        parts += ["Its diff against the original, once formatted:", markdown.block(diff[:_LONGEST_DIFF] + cut, "diff")]
    return markdown.paragraphs(*parts).rstrip()


def _kernels(case: Case, reading: Reading) -> str:
    launches = {(each.name, each.in_pass): each for each in reading.launches}
    lines = [
        f"- {each.in_pass}, `{each.name}`: grid {each.grid}, {each.num_warps} warps, {each.num_stages} stages, "
        f"constants {each.constants}, {each.registers} registers, {each.spill_bytes} bytes spilled a thread, "
        f"occupancy {each.occupancy:.0%} of a possible {each.possible_occupancy:.0%}"
        for each in list(launches.values())[:_LAUNCHES_SHOWN]
    ]
    lines += [
        f"- {each.in_pass} spends {wording.microseconds(each.us)} in `{each.name[:_LONGEST_KERNEL_NAME]}`"
        for each in sorted(reading.activities, key=lambda each: -each.us)[: 2 * _LAUNCHES_SHOWN]
    ]
    return "\n".join([f"At {case.label}, with a peak of {wording.megabytes(reading.peak_bytes)}:", *lines])


def _one_for_each_width(ranking: Ranking) -> list[Case]:
    shapes = ranking.search_record.shapes
    largest_last = [*sorted(shapes.every, key=lambda case: (case.width, case.rows)), shapes.headline]
    return list({case.width: case for case in largest_last}.values())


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


def _files(sources: Sources) -> list[str]:
    return [f"`{path}`:\n\n{markdown.block(source, 'python')}" for path, source in sources.items()]


def _plain(*parts: str) -> str:
    # The reports' guard against GitHub's mentions would only cost tokens here.
    return markdown.paragraphs(*parts).replace("\u200b", "")


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}
