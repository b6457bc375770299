"""Runs a command of `liger-perf` against recorded turns of a model, which are found by the hash of their request.

    python -m benchmarks.replay --recordings FOLDER --workspace FOLDER [--wait SECONDS] [create] KERNEL [OPTIONS ...]

Without `create` the command is `optimize`, whose results go to RECORDINGS/results.json. A request with no recording is
written into the workspace's `requests/`. Have a model answer it, and save the reply unedited as RECORDINGS/HASH.reply.
If none comes within `--wait`, the job stops and this exits with 3; the same command resumes it, and sends the same
request.
"""

import argparse
import json
import os
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from fixtures.messages_server import Call, Error, Event, Stream, reply_events, serving
from liger_perf_workflows.llm.client import request_sha256
from liger_perf_workflows.search.records import SearchRecord
from liger_perf_workflows.workspace import Workspace

WAITING = 3
# The report names the model as the server does, so a replay can't pass for a live call.
LABEL = "replayed model replies"
_FORM = (
    'Reply with one JSON object and nothing else: {"text": "…", "calls": [{"name": "a tool", "input": {…}}, …]}. '
    "It stands for your turn. With no calls, the turn is your last."
)


class ToolCall(BaseModel):
    name: str
    input: dict[str, Any]


class Turn(BaseModel):
    text: str = ""
    calls: list[ToolCall] = []


@dataclass
class Replayer:
    recordings: Path
    requests: Path
    wait_seconds: float
    unanswered: str | None = None
    is_stuck: threading.Event = field(default_factory=threading.Event)
    job_has_ended: threading.Event = field(default_factory=threading.Event)

    def answer(self, call: Call) -> Stream | Error:
        digest, deadline = request_sha256(call.request), time.monotonic() + self.wait_seconds
        if not (recording := self.recordings / f"{digest}.reply").is_file():
            self._put_the_question(digest, call)
        while not recording.is_file() and time.monotonic() < deadline:
            time.sleep(1)
        if recording.is_file():
            return Stream(events_of(recording.read_bytes(), digest))
        self.unanswered = digest
        self.is_stuck.set()
        # Any answer would close the question, and the job has to stop while it is open.
        self.job_has_ended.wait()
        return Error(404, "There is no recording for this request.")

    def _put_the_question(self, digest: str, call: Call) -> None:
        self.requests.mkdir(parents=True, exist_ok=True)
        (self.requests / f"{digest}.json").write_bytes(call.body)
        (self.requests / f"{digest}.txt").write_text(readable(call.request), encoding="utf-8")
        print(f"Answer {self.requests / digest}.txt in {self.recordings / digest}.reply", file=sys.stderr, flush=True)


def events_of(recording: bytes, digest: str) -> list[Event]:
    """It reports no tokens, since none were counted. A reply of another form is a failed call."""
    try:
        turn = Turn.model_validate_json(recording)
    except ValidationError:
        return reply_events("", LABEL, "schema_enforcement_failed")
    calls = [{"id": f"toolu_{digest[:12]}_{number}", **each.model_dump()} for number, each in enumerate(turn.calls)]
    return reply_events(turn.text, LABEL, calls=calls)


def readable(request: dict[str, Any]) -> str:
    """Every word that the API would show the model, without JSON's escapes."""

    def words(block: dict[str, Any]) -> str:
        if block["type"] == "tool_use":
            return f"--- call {block['id']} of {block['name']} ---\n{json.dumps(block['input'], ensure_ascii=False)}"
        if block["type"] == "tool_result":
            return f"--- {'error' if block['is_error'] else 'result'} of {block['tool_use_id']} ---\n{block['content']}"
        return block["text"]

    parts = {"tools": f"{json.dumps(request['tools'], indent=1)}\n\n{_FORM}", "system": request["system"][0]["text"]}
    turns = ((each["role"], "\n\n".join(map(words, each["content"]))) for each in request["messages"])
    return "".join(f"===== {role} =====\n{text}\n\n" for role, text in (*parts.items(), *turns))


def run_job(replayer: Replayer, workspace: Workspace, words: list[str]) -> int:
    words = words if words[:1] == ["create"] else ["optimize", *words]
    command = [sys.executable, "-m", "benchmarks.shared_gpu", *words, "--workspace", str(workspace.root)]
    # Yes to the search alone. `--auto` among the words takes the winner through the final checks too.
    answers = "" if workspace.has("comparison") else "y\n"
    with serving(replayer.answer) as url:
        environment = os.environ | {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": "not-a-key",
            "no_proxy": "127.0.0.1",
        }
        job = subprocess.Popen([*command, *["--resume"] * workspace.has("job")], stdin=subprocess.PIPE, env=environment)
        try:
            assert job.stdin
            with job.stdin as typed:
                typed.write(answers.encode())
            while job.poll() is None and not replayer.is_stuck.wait(0.1):
                pass
        finally:
            job.terminate()
            job.wait()
            replayer.job_has_ended.set()
    return WAITING if replayer.unanswered else job.returncode


def keep_results(search_record: SearchRecord, recordings: Path, unanswered: str | None) -> dict[str, Any]:
    """Hashes and diffs only: the requests and the variants' whole files hold Liger's source."""
    calls, drafts = search_record.llm_use.calls, search_record.drafts
    submitted = [each for each in search_record.variants if each.draft]
    for variant in submitted:
        (recordings / f"{variant.draft}.patch").write_text(drafts[variant.draft].patch.diff, encoding="utf-8")
    results = {
        "source": "model-replay",
        "gpu": search_record.machine.gpu,
        "turns": [{"request_sha256": call.request_sha256, "failure": call.failure} for call in calls],
        "drafts": len(drafts),
        "drafts_shown_right": [name for name, each in drafts.items() if each.is_right],
        "submitted": [each.model_dump(include={"draft", "technique", "hypothesis", "rejection"}) for each in submitted],
        "leader": search_record.leader,
        "waiting_for": unanswered,
    }
    (recordings / "results.json").write_text(json.dumps(results, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    return results


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--recordings", type=Path, required=True, help="The replies of one job.")
    parser.add_argument("--workspace", type=Path, required=True, help="Holds Liger's source: keep it out of git.")
    parser.add_argument("--wait", type=float, default=0, help="Seconds to wait for each reply. Under 600.")
    arguments, words = parser.parse_known_args()
    workspace, recordings = Workspace(arguments.workspace.resolve()), arguments.recordings
    recordings.mkdir(parents=True, exist_ok=True)
    replayer = Replayer(recordings, workspace.root / "requests", arguments.wait)
    status = run_job(replayer, workspace, words)
    if workspace.has("comparison"):
        results = keep_results(workspace.load("comparison", SearchRecord), recordings, replayer.unanswered)
        print(f"Turns replayed: {len(results['turns'])}. Drafts: {results['drafts']}.", file=sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(main())
