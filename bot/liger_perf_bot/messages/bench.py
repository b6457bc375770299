"""What a pull request is told of `bench`, beside the report. Titles are plain text, and the rest is Markdown."""

from liger_perf_bot.store.tables import State
from liger_perf_workflows.regressions import reports
from liger_perf_workflows.regressions.bench import report
from liger_perf_workflows.regressions.records import Bench, Verdict
from liger_perf_workflows.request import GpuFamily, Request
from liger_perf_workflows.text.markdown import code, details, paragraphs, text

_AGAIN = "Comment `/liger-perf bench` to judge the pull request as it is now."
_WITHOUT_A_VERDICT = {
    State.QUEUED: ("Waiting for a GPU", ""),
    State.RUNNING: ("Running on a GPU", ""),
    State.AWAITING_APPROVAL: ("Waiting for an approval", "A fork's code runs only after a 👍 in the conversation."),
    State.REJECTED: ("Not judged: the run was rejected", _AGAIN),
    State.CANCELLED: ("Not judged: the run was stopped", _AGAIN),
    State.EXPIRED: ("Not judged: nobody approved the run", _AGAIN),
    State.FAILED: ("Not judged: the run failed", _AGAIN),
}


def check_name(request: Request, with_tests: bool, default_gpu: GpuFamily) -> str:
    """A narrower run has a name of its own, so that its success can't hide the whole one's failure."""
    options = {"model": request.model, **request.shape, "gpu": request.gpu is not default_gpu and request.gpu}
    words = [*request.kernels, *(f"{name}={value}" for name, value in options.items() if value)]
    return " ".join(["liger-perf bench", *words, *["no-tests"] * (not with_tests)])[:100]


def state_title(state: State) -> str:
    return _WITHOUT_A_VERDICT[state][0]


def refused_title() -> str:
    return "Not judged: the run could not start"


def state_summary(state: State, head: str, cause: str = "") -> str:
    lead = f"{reports.commit(head)} against its merge base: results, GPU time and memory of each kernel that changed."
    return paragraphs(text(cause) or lead, _WITHOUT_A_VERDICT[state][1])


def verdict_title(result: Bench) -> str:
    names = ", ".join(each.kernel for each in result.kernels if each.verdict is result.verdict)
    cost = ""
    if slowest := report.slowest_cell(result):
        kernel, cell = slowest
        cost = f"{kernel} {cell.metric} {cell.change:+.0%} at {cell.shape}{' under torch.compile' * cell.compiled}"
    if result.verdict is Verdict.SLOWER and slowest:
        return f"{'Slower' if slowest[1].is_time else 'More memory'}: {cost}"
    if result.faults:
        return f"Wrong: {result.faults[0]}"
    if result.verdict is Verdict.UNKNOWN and not names:
        return f"Not covered: {', '.join(result.not_covered)}"
    if result.verdict is not Verdict.FINE:
        return f"{result.verdict.capitalize()}: {names}" + f"; {cost}" * bool(cost and result.verdict is Verdict.FIX)
    if result.machine is None:
        return "Fine: no code to judge"
    names = names or "the package imports"
    return f"Dry run, with nothing timed: {names}" if result.machine.simulated else f"Fine: {names}"


def awaits_acceptance(title: str) -> bool:
    return says_the_same(title, Verdict.CHANGED.capitalize())


def with_offer_to_accept(body: str, head: str) -> str:
    offer = f"If that is meant, an approver can comment `/liger-perf accept`, for {reports.commit(head)} alone."
    headline, _, rest = body.partition("\n\n")
    return paragraphs(headline, offer, rest.rstrip())


def accepted_title(title: str) -> str:
    return f"Changed results accepted:{title.partition(':')[2]}"


def accepted(body: str, head: str, login: str) -> str:
    lead = f"**Accepted:** {code(login)} has accepted the changed results of {reports.commit(head)}."
    return paragraphs(lead, details("The verdict", body.rstrip()))


def nothing_to_accept() -> str:
    return (
        "**Nothing was accepted:** when that was written, no verdict on this pull request's head said that results "
        "changed. Other verdicts can't be accepted."
    )


def says_the_same(title: str, other: str) -> bool:
    """Whether two verdicts differ at most in their kernels and figures."""
    return title.partition(":")[0] == other.partition(":")[0]


def stale_title(title: str) -> str:
    return f"Stale. {title}"


def stale(body: str, head: str, replaced_by: str, judged_again: bool) -> str:
    lead = f"**Stale:** this verdict is on {reports.commit(head)}, and a push has replaced that with"
    then = "A new run judges it." if judged_again else _AGAIN
    return paragraphs(f"{lead} {reports.commit(replaced_by)}. {then}", details("The old verdict", body.rstrip()))


def overtaken_by_a_push(head: str, judged_again: bool) -> str:
    then = "A new run judges it." if judged_again else _AGAIN
    return f"**Stopped:** a push has replaced the head with {reports.commit(head)}. {then}"


def overtaken_by_closing() -> str:
    return "**Stopped:** the pull request has been closed."


def rerun_of_an_old_head(head: str) -> str:
    return f"**Nothing was started:** {reports.commit(head)} is no longer the head. {_AGAIN}"
