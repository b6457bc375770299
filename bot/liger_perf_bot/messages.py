"""Everything that the bot says in its own words."""

from collections.abc import Iterable, Mapping, Sequence

from liger_perf_workflows.markdown import code, details, paragraphs, table, text
from liger_perf_workflows.option_values import quoted, suggestion
from liger_perf_workflows.wire import Progress
from liger_perf_workflows.workflow import Workflow

_RETRY = "Comment `/liger-perf retry` to start again from the latest commit."


# Causes. These are plain text, and reach a comment through `not_understood` or `failed`.


def too_many_commands(most: int) -> str:
    return f"A comment can hold at most {most} commands."


def command_too_long(longest: int) -> str:
    return f"A command can be at most {longest} characters long."


def command_in_backticks() -> str:
    return "A command in backticks is taken as an example. Write it without them to run it."


def open_quote() -> str:
    return "The command has a quotation mark that isn't closed, or ends in a backslash."


def no_kernel(verb: str) -> str:
    return f"`{verb}` needs a kernel first, as in `/liger-perf {verb} rms_norm`."


def not_available_yet(verb: str) -> str:
    return f"`{verb}` is not available yet."


def unknown_verb(verb: str, known: Iterable[str]) -> str:
    return f"{quoted(verb)} isn't a command.{suggestion(verb, known)}"


def not_a_variant(words: str) -> str:
    return f"`approve` takes one variant, like `v3`, or nothing; not {quoted(words)}."


def takes_nothing(verb: str) -> str:
    return f"`{verb}` takes nothing after it. Put remarks on a line of their own."


def runner_exited(status: int) -> str:
    return f"it was killed by signal {-status}" if status < 0 else f"it exited with code {status}"


def runner_silent(seconds: float) -> str:
    return f"it sent nothing for {_duration(seconds)}"


def runner_not_started(error: OSError) -> str:
    return f"it could not be started: {error.strerror}"


def runners_lost(attempts: int, cause: str) -> str:
    return f"The runner died on attempt {attempts} of {attempts}: {cause}."


def runner_crashed(cause: str) -> str:
    return f"The runner hit an error of its own: {cause}"


def no_runner_in_time(seconds: float) -> str:
    return f"No runner was free within {_duration(seconds)}."


def stage_too_slow(seconds: float) -> str:
    return f"The stage didn't finish within {_duration(seconds)}."


def internal_error() -> str:
    return "The bot hit an error of its own. Its log has the details."


def github_refused(cause: str) -> str:
    return f"A call to GitHub failed: {cause}."


def not_a_plot(path: str) -> str:
    return f"The plot {quoted(path)} is missing from the workspace, too large, or not a PNG file."


def not_the_approved_patch() -> str:
    return "The final patch isn't the one that was approved."


def empty_patch() -> str:
    return "The final patch changes nothing."


def foreign_files(paths: Sequence[str]) -> str:
    return f"The patch changes files that aren't the kernel's own: {', '.join(map(quoted, paths[:5]))}."


def not_from_the_snapshot(path: str, commit: str) -> str:
    return f"The patch wasn't made from {code(path)} as it is at {code(commit[:7])}."


def changed_upstream(path: str, branch: str, commit: str) -> str:
    return f"{code(path)} has changed on {code(branch)} since the snapshot at {code(commit[:7])} that was measured."


def no_branch(branch: str) -> str:
    return f"The repository has no branch {code(branch)}."


def branch_taken(branch: str) -> str:
    return f"The branch {code(branch)} already exists and holds something other than the approved patch."


# Replies over HTTP, to GitHub and to runners.


def bad_signature() -> str:
    return "The signature doesn't match the webhook secret."


def not_a_delivery() -> str:
    return "A delivery needs X-GitHub-Delivery, X-GitHub-Event and a JSON object as its body."


def delivery_stored() -> str:
    return "Stored."


def delivery_known() -> str:
    return "Already stored."


def body_too_large(limit: int) -> str:
    return f"The body is larger than {limit:,} bytes."


def unreadable_body(kind: str, cause: str) -> str:
    return f"The body isn't a {kind}: {cause}."


def unknown_token() -> str:
    return "The token belongs to no attempt."


def attempt_over() -> str:
    return "This attempt is over: it ended, was cancelled or was replaced."


def attempt_taken() -> str:
    return "Another runner has claimed this attempt."


# Answers to commands and reactions. From here on, all is Markdown.


def not_understood(problems: Sequence[str]) -> str:
    listed = "\n".join(f"- {text(problem)}" for problem in problems)
    return paragraphs("**Nothing was done.**", listed, "`/liger-perf help` lists the commands.")


def not_handled(cause: str) -> str:
    return f"**Nothing was done.** {text(cause)}"


def not_allowed(login: str, role: str, verb: str, roles: Sequence[str]) -> str:
    needed = " or ".join(map(code, roles)) or "none"
    return f"**Nothing was done:** {code(login)} has the role {code(role)} here. Only {needed} can {verb} a job."


def busy(workflow: str, kernel: str) -> str:
    return (
        f"**Nothing was started:** this thread's job, {code(f'{workflow} {kernel}')}, hasn't ended. "
        "Wait for it, comment `/liger-perf cancel`, or use another issue."
    )


def no_job() -> str:
    return "This thread has no job. Start one with `/liger-perf optimize KERNEL`."


def nothing_to_decide() -> str:
    return "**Nothing was done:** no checkpoint was waiting in this thread when that was written."


def nothing_to_cancel() -> str:
    return "**Nothing was done:** this thread's job has already ended."


def too_late_to_cancel() -> str:
    return "**Too late to cancel:** the pull request is being opened. Close it if it isn't wanted."


def no_such_choice(variant: str, choices: Sequence[str]) -> str:
    offer = f"Choose from {', '.join(map(code, choices))}." if choices else "It has no variants: use `approve` alone."
    return f"**Nothing was approved:** this checkpoint doesn't offer {code(variant)}. {offer}"


def help_text(workflows: Mapping[str, Workflow]) -> str:
    starts = [(f"`{name} KERNEL [options]`", workflow.summary) for name, workflow in workflows.items()]
    steering = [
        ("`approve [vN]`, `reject`", "Decide the waiting checkpoint, as 👍 and 👎 do"),
        ("`cancel`, `retry`, `status`", "Stop this thread's job, start it again, or say where it is"),
    ]
    options = [
        ("`goal`", "speed, memory, balanced", "balanced"),
        ("`scope`", "forward, backward, general", "general"),
        ("`model`, dimensions, `dtype`", "`hidden_size=8192 rows=2048 dtype=bfloat16`", "the benchmark's shapes"),
        ("`gpu`", "ampere, hopper, blackwell, auto", "auto"),
        ("`variants`", "1 to 64", "8"),
        ("`target`", '`"forward under 0.3ms at hidden_size=4096"`', "none"),
        ("`auto`", "go through the checkpoints without asking", "off"),
    ]
    return paragraphs(
        "Start a line with `/liger-perf` and a command.",
        table(["Command", "Does"], [*starts, *steering]),
        details("Options, written as key=value", table(["Option", "Values", "Default"], options)),
    )


# A job's course.


def next_step(starts: str, choices: Sequence[str], model_code_held: bool) -> str:
    line = f"**Next:** react to this comment with 👍 to {starts.rstrip('.') or 'go on'}, or with 👎 to stop."
    if len(choices) > 1:
        line += f" To take another variant, comment `/liger-perf approve vN` ({', '.join(map(code, choices[1:]))})."
    if model_code_held:
        line += " A model wrote this code, so it needs an approval even under `auto`."
    return line


def going_on(login: str, variant: str | None) -> str:
    return f"Going on{f' with {code(variant)}' if variant else ''}, as {code(login)} asked for `auto`."


def failed(stage: str, cause: str) -> str:
    return paragraphs(f"**Stopped at {code(stage)}.** {text(cause)}", _RETRY)


def rejected(login: str) -> str:
    return f"**Rejected** by {code(login)}. No pull request was opened. {_RETRY}"


def cancelled(login: str) -> str:
    return f"**Cancelled** by {code(login)}. No pull request was opened. {_RETRY}"


def expired(seconds: float) -> str:
    return f"**Expired:** nobody decided within {_duration(seconds)}. No pull request was opened. {_RETRY}"


def pull_request_opened(number: int, url: str, draft: bool) -> str:
    return f"**Next:** review the {'draft ' if draft else ''}pull request [#{number}]({url})."


def shortened() -> str:
    return "*Shortened to fit GitHub's limit. The whole text is in the job's workspace.*"


def plots_commit(kernel: str) -> str:
    return f"Add plots of {kernel}"


# The status comment.

_STATES = {
    "queued": "waiting for a runner",
    "running": "running",
    "awaiting_approval": "waiting for an approval",
    "publishing": "opening the pull request",
}


def status(workflow: str, kernel: str, state: str, branch: str, commit: str, stages: Mapping[str, str]) -> str:
    return paragraphs(
        f"**{code(f'{workflow} {kernel}')}: {_STATES.get(state, state)}.** From {code(branch)} at {code(commit[:7])}.",
        table(["Stage", "State"], stages.items()),
    )


def stage_not_started() -> str:
    return "–"


def stage_done(gpu: object, approver: str | None, variant: str | None) -> str:
    where = f" on {text(str(gpu)[:80])}" if gpu else ""
    approval = f"; {f'{code(variant)} ' if variant else ''}approved by {code(approver)}" if approver else ""
    return f"done{where}{approval}"


def stage_under_way(state: str, attempt: int, progress: Progress | None) -> str:
    if state != "running":
        return _STATES.get(state, state)
    doing = text(progress.doing) if progress else "starting"
    steps = f" ({progress.done} of {progress.total})" if progress and progress.total else ""
    return f"{doing}{steps}{f', attempt {attempt}' if attempt > 1 else ''}"


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.3g} {unit}"
    return f"{seconds:.3g} s"
