"""Answers to commands and reactions. Markdown."""

from collections.abc import Mapping, Sequence

from liger_perf_bot.config.repository import People
from liger_perf_bot.messages import status
from liger_perf_bot.store.tables import Job
from liger_perf_workflows.request import Request
from liger_perf_workflows.revision import Change, numbered
from liger_perf_workflows.text.markdown import code, details, paragraphs, table, text
from liger_perf_workflows.workflow import Catalog


def not_understood(problems: Sequence[str]) -> str:
    return paragraphs("**Nothing was done.**", _listed(problems), "`/liger-perf help` lists the commands.")


def mistaken_settings(mistakes: str) -> str:
    lead = "**Nothing was done:** the repository's settings have a mistake."
    return paragraphs(lead, _listed(mistakes.splitlines()), "Fix it on the default branch, then comment again.")


def not_handled(cause: str) -> str:
    return f"**Nothing was done.** {text(cause)}"


def not_revised(cause: str, changes: Sequence[Change]) -> str:
    offer = "It can leave out any of these changes, with `/liger-perf revise drop NUMBER`:"
    return paragraphs(not_handled(cause), *([offer, numbered(changes)] if changes[1:] else []))


def not_allowed(login: str, role: str, verb: str, people: People) -> str:
    names = [*map(code, (*people.roles, *people.custom_roles)), *(f"the user {code(user)}" for user in people.users)]
    who = f"Only {' or '.join(names)}" if names else "Nobody"
    action = {"accept": "accept a regression or changed results", "check": "start a check"}.get(verb, f"{verb} a job")
    return f"**Nothing was done:** {code(login)} has the role {code(role)} here. {who} can {action}."


def too_many_comments(login: str, most: int) -> str:
    return f"**Nothing was done:** {code(login)} has had {most} answers within an hour, and gets no more for now."


def busy(job: Job, request: Request) -> str:
    return (
        f"**Nothing was started:** this thread's job, {status.named(job, request)}, hasn't ended. "
        "Wait for it, comment `/liger-perf cancel`, or use another issue."
    )


def no_job() -> str:
    return "This thread has no job. Start one with `/liger-perf optimize KERNEL`."


def no_job_on_a_checks_issue() -> str:
    return (
        "**Nothing was done:** this issue has no job. `/liger-perf check` runs its check again, "
        "and `/liger-perf accept` makes a regression the new baseline."
    )


def overtaken() -> str:
    return "**Nothing was done:** that command arrived late, and this thread's job was started after it was written."


def nothing_to_decide() -> str:
    return "**Nothing was done:** no checkpoint was waiting in this thread when that was written."


def nothing_to_cancel() -> str:
    return "**Nothing was done:** this thread's job has already ended."


def too_late_to_cancel() -> str:
    return "**Too late to cancel:** the pull request is being opened. Close it if it isn't wanted."


def no_such_choice(variant: str, choices: Sequence[str]) -> str:
    offer = f"Choose from {', '.join(map(code, choices))}." if choices else "It has no variants: use `approve` alone."
    return f"**Nothing was approved:** this checkpoint doesn't offer {code(variant)}. {offer}"


def help_text(workflows: Catalog, defaults: Mapping[str, str]) -> str:
    starts = [(code(f"{name} {workflow.usage}"), workflow.summary) for name, workflow in workflows.items()]
    steering = [
        ("`approve [vN]`, `reject [REASON]`", "Decide the waiting checkpoint, as 👍 and 👎 do"),
        ("`revise TEXT`", "At a checkpoint or on the bot's pull request, ask for a change, such as `drop 2`"),
        ("`cancel`, `retry`, `status`", "Stop this thread's job, start it again, or say where it is"),
        (
            "`accept`",
            "On a regression's issue, make the slower level the baseline. On a pull request, pass its changed results",
        ),
    ]
    options = [
        ("`goal`", "speed, memory, balanced", "balanced"),
        ("`scope`", "forward, backward, general", "general"),
        ("`model`, dimensions, `dtype`", "`hidden_size=8192 rows=2048 dtype=bfloat16`", "the benchmark's shapes"),
        ("`gpu`", "ampere, hopper, blackwell, auto", "auto"),
        ("`variants`", "1 to 64", "8"),
        ("`target`", '`"forward under 0.3ms at hidden_size=4096"`', "none"),
        ("`memory`", "how much more peak memory a variant may use, such as `+20%`", "+5%"),
        ("`only`", "sweeps, rewrites, generator, claude: the one source of variants", "all"),
        ("`auto`", "go through the checkpoints without asking", "off"),
        ("`sha`", "on a fork's pull request, the whole hash of the head that you have read", "the bot asks"),
    ]
    fewer = "`bench`, `compare` and `bisect` take `model`, dimensions, `dtype` and `gpu`; the first two also `sha`."
    fewer += "".join(f"\n\n{code(name)} takes {text(its.options)}." for name, its in workflows.items() if its.options)
    own = ", ".join(code(f"{name}={value}") for name, value in defaults.items())
    return paragraphs(
        "Start a line with `/liger-perf` and a command.",
        table(["Command", "Does"], [*starts, *steering]),
        details("Options, written as key=value", f"{table(['Option', 'Values', 'Default'], options)}\n\n{fewer}"),
        own and f"This repository's own defaults: {own}. The value `none` takes one back.",
    )


def _listed(lines: Sequence[str]) -> str:
    return "\n".join(f"- {text(line)}" for line in lines)
