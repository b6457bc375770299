"""What a pull request is told of `bench`, beside the report. Titles are plain text, and the rest is Markdown."""

from liger_perf_bot.store.tables import State
from liger_perf_workflows.regressions import reports
from liger_perf_workflows.regressions.records import Verdict
from liger_perf_workflows.regressions.requests import BenchRequest
from liger_perf_workflows.request import GpuFamily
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


def check_name(request: BenchRequest, default_gpu: GpuFamily) -> str:
    """A narrower run has a name of its own, so that its success can't hide the whole one's failure."""
    options = {"model": request.model, **request.typed_shape, "gpu": request.gpu is not default_gpu and request.gpu}
    words = [*request.kernels, *(f"{name}={value}" for name, value in options.items() if value)]
    return " ".join(["liger-perf bench", *words, *["no-tests"] * (not request.tests)])[:100]


def state_title(state: State) -> str:
    return _WITHOUT_A_VERDICT[state][0]


def refused_title() -> str:
    return "Not judged: the run could not start"


def state_summary(state: State, head: str, cause: str = "") -> str:
    lead = f"{reports.commit(head)} against its merge base: results, GPU time and memory of each kernel that changed."
    return paragraphs(text(cause) or lead, _WITHOUT_A_VERDICT[state][1])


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


def of_another_base(body: str) -> tuple[str, str]:
    """A title and a message."""
    lead = f"**Withdrawn:** the pull request's base has changed. {_AGAIN}"
    return "Not judged against this base", paragraphs(lead, details("The old verdict", body.rstrip()) * bool(body))


def overtaken_by_a_push(head: str, judged_again: bool) -> str:
    then = "A new run judges it." if judged_again else _AGAIN
    return f"**Stopped:** a push has replaced the head with {reports.commit(head)}. {then}"


def overtaken_by_closing() -> str:
    return "**Stopped:** the pull request has been closed."


def rerun_of_an_old_head(head: str) -> str:
    return f"**Nothing was started:** {reports.commit(head)} is no longer the head. {_AGAIN}"


def carried_over(title: str, number: int, head: str) -> dict[str, str]:
    summary = f"This is the verdict on {code(head[:7])}, the head of #{number}. The merged code was not run."
    return {"title": f"From #{number}: {title}", "summary": summary}
