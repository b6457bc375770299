"""What a thread is told as its job goes on. Markdown."""

from collections.abc import Mapping, Sequence

from liger_perf_bot.messages.failures import duration
from liger_perf_workflows.revision import Revision
from liger_perf_workflows.text.markdown import block, code, paragraphs, text

_RETRY = "Comment `/liger-perf retry` to start again."
# A retry repeats the command, with any mistake in it.
_MEND_OR_RETRY = "If the cause is in the command, post a corrected one. Otherwise `/liger-perf retry` starts it again."


def retry() -> str:
    return _RETRY


def next_step(starts: str, choices: Sequence[str], model_code_held: bool, may_be_revised: bool = False) -> str:
    line = f"**Next:** react to this comment with 👍 to {starts.rstrip('.') or 'go on'}, or with 👎 to stop."
    if len(choices) > 1:
        line += f" To take another variant, comment `/liger-perf approve vN` ({', '.join(map(code, choices[1:]))})."
    if may_be_revised:
        line += " `/liger-perf revise TEXT` asks for a change."
    if model_code_held:
        line += " A model wrote this code, so it needs an approval even under `auto`."
    return line


def confirm_commit(commit: str, link: str) -> str:
    return paragraphs(
        "**This pull request comes from a fork, and the job would run its code on a GPU runner.**",
        f"Read [{code(commit)}]({link}) first. The job stays at that commit, whatever is pushed later.",
        next_step("run it", [], False),
    )


def running_a_forks_code() -> str:
    return "run this fork's code on a GPU runner"


def going_on(login: str, variant: str | None) -> str:
    return f"Going on{f' with {code(variant)}' if variant else ''}, as {code(login)} asked for `auto`."


def failed(stage: str, cause: str, run_url: str | None = None) -> str:
    log = f"[The workflow run]({run_url}) has the log." if run_url else ""
    return paragraphs(f"**Stopped at {code(stage)}.** {text(cause)}", log, _MEND_OR_RETRY)


def stopped_partway(stage: str, cause: str) -> str:
    return f"**Stopped partway through {code(stage)}.** {text(cause)} `/liger-perf retry` starts the whole job again."


def rejected(login: str) -> str:
    return f"**Rejected** by {code(login)}. Nothing was pushed. {_RETRY}"


def revising(revision: Revision, is_partial: bool) -> str:
    rest = " The rest of those words would take a model, and is not acted on." * is_partial
    return f"**Revising,** as {code(revision.by)} asked: {_plan(revision)}.{rest} It will need an approval of its own."


def reason_kept(revision: Revision) -> str:
    return f"In a retry, {_plan(revision)}."


def reason_of_no_use(cause: str) -> str:
    return f"A retry can't act on that reason. {text(cause)}"


def _plan(revision: Revision) -> str:
    left_out = " and ".join(f"“{text(each.words)}”" for each in revision.left_out)
    return f"{left_out} will be left out" if left_out else "Claude will be given those words"


def pull_request_updated(commit: str | None, before: str) -> str:
    if commit == before:
        return "**The diff is as it was.** Only the pull request's text was written again."
    return f"**Next:** review this pull request again. Its text is new, and its head is {code((commit or '')[:7])}."


def issue_gone() -> str:
    return "**Stopped**, since its issue was deleted or transferred."


def cancelled(login: str) -> str:
    return f"**Cancelled** by {code(login)}. Nothing was pushed. {_RETRY}"


def superseded(login: str) -> str:
    return f"**Stopped** by {code(login)}, to start again. Reactions on the comments above no longer count."


def expired(seconds: float) -> str:
    return f"**Expired:** nobody decided within {duration(seconds)}. Nothing was pushed. {_RETRY}"


def kept_text() -> str:
    return "## Kept from before the last revision"


def already_open(urls: Mapping[int, str]) -> str:
    return f"**Next:** review {_links(urls)}, which an earlier job has opened with the same diff."


def rivals_open(urls: Mapping[int, str]) -> str:
    return f"**Still open, with another diff for the same code:** {_links(urls)}. Merge that or the new one, not both."


def _links(urls: Mapping[int, str]) -> str:
    return ", ".join(f"[#{number}]({url})" for number, url in urls.items())


def closed() -> str:
    return "**Stopped**, since this pull request was closed. Nothing was pushed."


def pull_requests_opened(urls: Mapping[int, str], draft: bool) -> str:
    return f"**Next:** review the {'draft ' * draft}pull request{'s' * (len(urls) > 1)} {_links(urls)}."


def pull_request_lost(title: str, cause: str) -> str:
    return f"**One pull request could not be opened:** {text(title)}. {text(cause)}"


def patch_for_a_fork(commit: str, diff: str, link: str) -> str:
    lead = f"**Next:** the bot can't push to a fork. Apply [this patch]({link}) to {code(commit[:7])} with `git apply`."
    # `block` trims the end, where a diff's context may be an empty line.
    return paragraphs(lead, block(f"{diff}\u200b", "diff").replace("\n\u200b\n`", "\n`"))


def shortened(link: str) -> str:
    return f"*Shortened to fit GitHub's limit. [Read the whole text]({link}).*"


def files_commit(kernel: str) -> str:
    return f"Add files that a report on {kernel} links to"
