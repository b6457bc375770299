from liger_perf_workflows.options.parsing import taken
from liger_perf_workflows.options.values import count
from liger_perf_workflows.patch import FileChange, Patch
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import Request
from liger_perf_workflows.workflow import Choice, Next, Outcome, PullRequest, Stage, Workflow


class StubsRequest(Request):
    copies: int = 1


def parse(words, defaults):
    options, (topic, *_) = taken(words, ("copies",))
    return StubsRequest(subject=topic, copies=count("copies", options.get("copies", "1"), 9))


def preflight(lab, request):
    if not lab.files(f"test/{request.subject}.todo"):
        raise Refusal(f"There is nothing to do on `{request.subject}`.")
    return lab.machine()


def draft(context):
    lab, folder = context.lab, f"test/{context.request.subject}"
    preflight(lab, context.request)
    wishes = lab.read(f"{folder}.todo")
    new = {"__init__.py": "", "README.md": wishes}
    new |= {f"test_{number}.py": "def test_it( ) : pass" for number in range(context.request.copies)}
    files = {f"{folder}/{name}": FileChange(before=None, after=text) for name, text in new.items()}
    files[f"{folder}.todo"] = FileChange(before=wishes, after=None)
    context.workspace.save("draft", lab.restyle(Patch(files=files)))


def after_draft(request, workspace):
    choice = Choice("v1", workspace.load("draft", Patch))
    return Outcome(Next.CHECKPOINT, f"{request.copies} stubs are ready.", "offer them", choices=[choice])


def after_offer(request, workspace):
    pull_request = PullRequest(f"Add stubs for {request.subject}", "Stubs.", workspace.load("draft", Patch), False)
    return Outcome(Next.DONE, "Here they are.", pull_requests=[pull_request])


STUBS = Workflow(
    "stubs",
    "Write test stubs",
    "TOPIC [copies=N]",
    StubsRequest,
    parse,
    (Stage("draft", draft, after_draft), Stage("offer", lambda context: None, after_offer)),
    preflight=preflight,
    may_change=lambda request, path: path.startswith(f"test/{request.subject}"),
)
