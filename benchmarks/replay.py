"""Runs `liger-perf optimize` against recorded model replies, which are found by the hash of their request.

    python -m benchmarks.replay --recordings FOLDER --workspace FOLDER KERNEL [OPTIONS OF optimize ...]

At a request with no recording it writes the request into the workspace's `requests/`, stops the job and exits with 3.
Have a model answer that request alone, save its reply unedited as RECORDINGS/HASH.reply, and run the same command
again: the job resumes, and sends the same request. Results go to RECORDINGS/results.json.
"""

import argparse
import json
import os
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fixtures.messages_server import Call, Error, Stream, reply_events, serving
from liger_perf_workflows.llm.client import request_sha256
from liger_perf_workflows.search.records import SearchRecord
from liger_perf_workflows.workspace import Workspace

WAITING = 3
# The report names the model as the server does, so a replay can't pass for a live call.
LABEL = "replayed model replies"


@dataclass
class Replayer:
    recordings: Path
    requests: Path
    unanswered: str | None = None
    is_stuck: threading.Event = field(default_factory=threading.Event)
    job_has_ended: threading.Event = field(default_factory=threading.Event)

    def answer(self, call: Call) -> Stream | Error:
        digest = request_sha256(call.request)
        if (recording := self.recordings / f"{digest}.reply").is_file():
            # It reports no tokens, since none were counted.
            return Stream(reply_events(recording.read_bytes().decode(errors="replace"), LABEL))
        self.requests.mkdir(parents=True, exist_ok=True)
        (self.requests / f"{digest}.json").write_bytes(call.body)
        (self.requests / f"{digest}.txt").write_text(readable(call.request), encoding="utf-8")
        self.unanswered = digest
        self.is_stuck.set()
        # Any answer would close the question, and the job has to stop while it is open.
        self.job_has_ended.wait()
        return Error(404, "There is no recording for this request.")


def readable(request: dict[str, Any]) -> str:
    """Every word that the API would show the model, without JSON's escapes."""
    turns = [("system", request["system"]), *((each["role"], each["content"]) for each in request["messages"])]
    parts = [f"===== {role} =====\n" + "\n".join(block["text"] for block in blocks) for role, blocks in turns]
    schema = json.dumps(request["output_config"]["format"]["schema"], indent=2)
    return "\n\n".join([*parts, f"===== the reply's JSON schema =====\n{schema}\n"])


def run_job(replayer: Replayer, workspace: Workspace, words: list[str]) -> int:
    command = [sys.executable, "-m", "liger_perf_runners", "optimize", *words, "--workspace", str(workspace.root)]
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
    variants = {each.from_call: each for each in search_record.variants if each.written_by_model}
    replies = []
    for index, call in enumerate(search_record.llm_use.calls):
        variant = variants.get(index)
        failure = variant.rejection if variant else call.failure
        replies.append({"request_sha256": call.request_sha256, "variant": variant and variant.name, "failure": failure})
        if variant:
            (recordings / f"{call.request_sha256}.patch").write_text(variant.patch.diff, encoding="utf-8")
    results = {
        "source": "model-replay",
        "gpu": search_record.machine.gpu,
        "replies": replies,
        "failed_replies": sum(bool(each["failure"]) for each in replies),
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
    arguments, words = parser.parse_known_args()
    workspace, recordings = Workspace(arguments.workspace.resolve()), arguments.recordings
    recordings.mkdir(parents=True, exist_ok=True)
    replayer = Replayer(recordings, workspace.root / "requests")
    status = run_job(replayer, workspace, words)
    if workspace.has("comparison"):
        results = keep_results(workspace.load("comparison", SearchRecord), recordings, replayer.unanswered)
        print(f"Replies replayed: {len(results['replies'])}. Failed: {results['failed_replies']}.", file=sys.stderr)
    if digest := replayer.unanswered:
        print(f"Answer {replayer.requests / digest}.txt in {recordings / digest}.reply", file=sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(main())
