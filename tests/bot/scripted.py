"""A small workflow, and a runner for it that uses the real job client. A kernel's file holds its script."""

import json
import os
import signal
import sys
import time
from pathlib import Path

from liger_perf_runners.remote.run_job import run_job
from liger_perf_workflows.liger.paths import kernel_file
from liger_perf_workflows.patch import FileChange, Patch
from liger_perf_workflows.record import Record, Refusal
from liger_perf_workflows.workflow import Choice, Next, Outcome, PullRequest, Stage, Workflow

PNG = b"\x89PNG\r\n\x1a\n"


class Findings(Record):
    script: dict
    patches: dict[str, Patch]
    resumed: bool
    environment: dict[str, str]
    approved: str | None
    trusted: bool
    model_said: str | None


class Machine(Record):
    gpu: str


def kernel_source(**script):
    return f"# {json.dumps(script)}\nnum_warps = 4\n"


def run_stage(workflow, stage, request, *, source, commit, workspace, observer, approval, on_machine, model, **rest):
    path = kernel_file(request.kernel)
    before = (source / path).read_text()
    script = json.loads(before.splitlines()[0].removeprefix("#"))
    resumed = (workspace.root / f"{stage}.started").exists()
    on_machine(Machine(gpu="Scripted GPU"))
    workspace.write(f"{stage}.started", commit)
    observer.saved()
    observer.step(f"Working on @{stage}", 1, 3)
    _misbehave(script, resumed)
    if script.get("stale"):
        before += "# not in the repository\n"
    patches = {
        name: Patch(
            files={script.get("path", path): FileChange(before=before, after=before.replace("= 4", f"= {warps}"))}
        )
        for name, warps in (("v2", 16), ("v1", 8))
    }
    workspace.write("plots/time.png", b"not a picture" if script.get("bad_plot") else PNG + stage.encode())
    approved = approval and approval.variant
    seen = {"environment": os.environ, "trusted": rest["trusted"], "model_said": model and _ask(model)}
    workspace.save(stage, Findings(script=script, patches=patches, resumed=resumed, approved=approved, **seen))


def _ask(model):
    import anthropic

    client = anthropic.Anthropic(api_key=model.api_key, base_url=model.base_url, max_retries=0)
    question = [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]
    try:
        with client.messages.stream(model=model.allowance.model, max_tokens=100, messages=question) as stream:
            return f"{stream.get_final_text()} after {model.allowance.tokens_spent} tokens"
    except anthropic.APIStatusError as error:
        return f"HTTP {error.status_code}"


def _misbehave(script, resumed):
    if "refuse" in script:
        raise Refusal(script["refuse"])
    if script.get("crash"):
        raise ZeroDivisionError("division by zero")
    if script.get("die") == "always" or (script.get("die") == "once" and not resumed):
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(script.get("seconds", 0))
    if "hold" in script:
        hold = Path(script["hold"])
        try:
            while hold.exists():
                time.sleep(0.05)
        finally:
            hold.with_suffix(".cleaned").touch()


def profile(request, workspace):
    findings = workspace.load("profile", Findings)
    message = (
        f"Profile of {request.kernel}\n" + "```\n" + "a line of detail\n" * findings.script.get("lines", 1) + "```"
    )
    return Outcome(Next.CHECKPOINT, message, approval_starts="start the search")


def search(request, workspace):
    findings = workspace.load("search", Findings)
    by_model = findings.script.get("by_model", False)
    choices = [Choice(name, patch, by_model) for name, patch in findings.patches.items()]
    return Outcome(Next.CHECKPOINT, "Table ![time](plots/time.png)", "open a pull request", ["plots/time.png"], choices)


def finalize(request, workspace):
    findings = workspace.load("finalize", Findings)
    if findings.script.get("tests_fail"):
        return Outcome(Next.FAILED, "The tests fail.")
    patch = findings.patches[findings.script.get("push", findings.approved)]
    body = "## Summary\n\nFaster ![time](plots/time.png)\n\n## Testing Done\n\n- Hardware Type: Scripted GPU"
    pull_request = PullRequest(f"[Perf] Optimize {request.kernel}", body, patch, draft=True)
    return Outcome(Next.DONE, "Report", images=["plots/time.png"], pull_request=pull_request)


def workflow(name, *conclusions):
    return Workflow(name, f"Scripted {name}", tuple(Stage(each.__name__, None, each) for each in conclusions))


def measure(request, workspace):
    return Outcome(Next.DONE, f"Measured {request.kernel}; resumed: {workspace.load('measure', Findings).resumed}")


WORKFLOWS = {
    "optimize": workflow("optimize", profile, search, finalize),
    "tune": workflow("tune", search, finalize),
    "measure": workflow("measure", measure),
}
COMMAND = (sys.executable, __file__)

if __name__ == "__main__":
    sys.exit(run_job(run_stage))
