"""What is wrong with a comment. Plain text."""

from collections.abc import Iterable

from liger_perf_workflows.options.values import quoted, suggestion
from liger_perf_workflows.text.markdown import code


def comment_too_long(longest: int) -> str:
    return f"A comment can be at most {longest:,} characters long."


def too_many_commands(most: int) -> str:
    return f"A comment can hold at most {most} commands."


def command_too_long(longest: int) -> str:
    return f"A command can be at most {longest} characters long."


def command_in_markup() -> str:
    return (
        "A command in backticks, asterisks or quotation marks is taken as an example. Write it without them to run it."
    )


def near_miss(word: str, rest: str) -> str:
    return f"{quoted(word)} starts no command. Did you mean {code(f'/liger-perf {rest}'[:200])}?"


def options_below(line: str) -> str:
    return f"{quoted(line)} looks like options. Put them on the command's line, or a blank line before a remark."


def wrapped(line: str) -> str:
    return f"{quoted(line)} looks like the rest of the command. Put it on one line, or a blank line before a remark."


def branch_in_the_way(branch: str) -> str:
    return f"The branch `{branch}` keeps the bot from making its own, which start with `{branch}/`. Rename it."


def no_blank_line() -> str:
    return "A command straight after a list, a quotation or HTML counts as part of that. Put a blank line before it."


def open_quote() -> str:
    return "The command has a quotation mark that isn't closed, or ends in a backslash."


def unknown_verb(verb: str, known: Iterable[str]) -> str:
    example = " A kernel's name goes after one, as in `/liger-perf optimize rms_norm`; `/liger-perf help` lists them."
    return f"{quoted(verb)} isn't a command.{suggestion(verb, known) or example}"


def not_a_variant(words: str) -> str:
    return f"`approve` takes one variant, like `v3`, or nothing; not {quoted(words)}."


def takes_nothing(verb: str) -> str:
    return f"`{verb}` takes nothing after it. Put remarks on a line of their own."


def not_one_sha() -> str:
    return "`sha` takes one commit's hash, of 7 to 40 hexadecimal digits."


def sha_outside_a_pull_request() -> str:
    return "`sha` names a pull request's head, and this is an issue."


def head_is_elsewhere(named: str, head: str) -> str:
    return f"The pull request's head is {code(head)}, not {code(named)}."


def pull_request_closed() -> str:
    return "This pull request is closed."


def over_the_variant_budget(most: int) -> str:
    return f"This repository allows a job at most {most} variants."


def too_many_jobs(login: str, issues: Iterable[int], most: int) -> str:
    threads = ", ".join(map(str, issues))
    return (
        f"One person may have {most} open jobs, and {code(login)} has them in threads {threads}. Cancel one, or wait."
    )


def not_served(repository: str) -> str:
    return f"{code(repository)} may not use this bot's GPUs. Its operator can add it to `LIGER_PERF_BOT_REPOSITORIES`."


def bench_outside_a_pull_request() -> str:
    return (
        "`bench` judges a pull request, and this is an issue. Here, `/liger-perf bisect KERNEL good=REF bad=REF` "
        "compares two commits, and `/liger-perf profile KERNEL` measures one."
    )


def nothing_in_common(branch: str) -> str:
    return f"The pull request's head has no ancestor in common with {code(branch)}."


def sha_in_a_bisection() -> str:
    return "`bisect` takes its commits from `good` and `bad`, and has no option `sha`."


def no_such_ref(ref: str) -> str:
    return f"The repository has no branch, tag or commit {quoted(ref)}."


def one_commit_twice(commit: str) -> str:
    return f"`good` and `bad` are the same commit, {code(commit[:12])}."


def not_merged(ref: str, branch: str) -> str:
    return (
        f"{quoted(ref)} isn't in the history of {code(branch)}, and the bot bisects only merged commits. "
        "`liger-perf bisect`, in a terminal, takes any."
    )


def good_after_bad(good: str, bad: str) -> str:
    return f"The good commit, {quoted(good)}, must be an ancestor of the bad one, {quoted(bad)}."


def thread_has_a_job(workflow: str) -> str:
    return f"This pull request's {code(workflow)} job hasn't ended, and a thread has one job at a time."


def no_block(content: str, language: str) -> str:
    return f"A comment can't name a file. Put {content} in a fenced `{language}` block, straight under the command."


def two_models(verb: str, model: str) -> str:
    return f"`{model}` has a config of its own. To use the one in the block, write `{verb} config.json`."


def text_too_long(verb: str, longest: int) -> str:
    return f"`{verb}` takes at most {longest:,} characters."


def nothing_to_revise() -> str:
    return "`revise` works at a checkpoint that was waiting when it was written, or on a pull request of the bot's."


def cannot_be_revised(workflow: str) -> str:
    return f"A job of `{workflow}` can't be revised."


def revision_without_words() -> str:
    return "Say what should change, as in `/liger-perf revise drop 2` or `/liger-perf revise use one kernel`."


def options_in_a_revision(command: str) -> str:
    return f"`revise` changes no options. End this job, and comment `/liger-perf {command}` with the new ones."


def nothing_would_be_left() -> str:
    return "That leaves none of its changes. Use `reject`, or close the pull request."


def workspace_pruned() -> str:
    return "The job that made this pull request is too old to go on from: its workspace has been pruned."


def no_key() -> str:
    return "That takes a model, and this bot has no Anthropic key, or no budget of tokens."


def no_model_in(workflow: str) -> str:
    return f"That takes a model, and `{workflow}` uses none."
