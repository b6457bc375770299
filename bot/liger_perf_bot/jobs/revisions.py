"""Reads a reviewer's words as a revision: changes to leave out, or else a task for the model."""

import re
from collections.abc import Sequence

from liger_perf_bot.github.reviews import Remark
from liger_perf_bot.jobs.transaction import Transaction
from liger_perf_bot.messages import command_errors, progress
from liger_perf_bot.store import workspaces
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.revision import LONGEST_REVISION, Change, Revision, read_words

_OPTION = re.compile(r"[a-z_-]+=\S+")


class NeedsAModel(Refusal):
    def __init__(self, cause: str, changes: list[Change]) -> None:
        super().__init__(cause)
        self.changes = changes


def read(source: Transaction, by: str, remarks: Sequence[Remark], part: str) -> tuple[Revision, bool]:
    """Also says whether some of the words go unheeded. Raises `Refusal` if all would."""
    job, text = source.job, "\n\n".join(str(each) for each in remarks if each.text)
    if (revising := source.workflow.revising if job.workflow in source.bot.workflows else None) is None:
        raise Refusal(command_errors.cannot_be_revised(job.workflow))
    if not text:
        raise Refusal(command_errors.revision_without_words())
    if len(text) > LONGEST_REVISION:
        raise Refusal(command_errors.text_too_long("revise", LONGEST_REVISION))
    if all(map(_OPTION.fullmatch, text.split())) and _is_an_option(source, text):
        raise Refusal(command_errors.options_in_a_revision(f"{job.workflow} {source.request.label}"))
    with workspaces.scratch_workspace(source.session, job) as workspace:
        changes = revising.changes(source.request, workspace, part)
    # Beside a line of code, a bare number is one of that line's.
    said = [read_words(each.text, changes, by_number=each.is_command or not each.path) for each in remarks]
    left_out = [each for each in changes if any(each in named for named, _ in said)]
    has_more = any(more for _, more in said)
    has_key = bool(source.bot.settings.anthropic_api_key and source.rules.model_tokens)
    if has_more and has_key and revising.asks_a_model:
        return Revision(by=by, text=text, part=part), False
    if not left_out:
        why = command_errors.no_key() if revising.asks_a_model else command_errors.no_model_in(job.workflow)
        raise NeedsAModel(why, changes)
    if left_out == changes:
        raise Refusal(command_errors.nothing_would_be_left())
    return Revision(by=by, text=text, part=part, left_out=left_out), has_more


def keep_for_a_retry(transaction: Transaction, by: str, reason: str) -> str:
    """Returns what the thread is told of it."""
    job = transaction.job
    try:
        revision, _ = read(transaction, by, [Remark(reason)], (job.updated_pull or {}).get("part", ""))
    except Refusal as cause:
        return progress.reason_of_no_use(str(cause))
    job.request_json = transaction.request.revised(revision).model_dump(mode="json")
    return progress.reason_kept(revision)


def _is_an_option(source: Transaction, text: str) -> bool:
    """`goal=speed` is one, and `num_warps=8` is a wish about the code."""
    fields = type(source.request).model_fields
    known = {"variants", "dtype", "rows", *fields, *(each.alias for each in fields.values())}
    return any(word.partition("=")[0].lstrip("-") in known for word in text.split())
