"""Plays a thread from a pull request, through a review that requests a change, to the updated pull request.

    python -m benchmarks.revised_thread [--device cpu] [--wait SECONDS] [--requests FOLDER]

The bot and the runner are real, and GitHub is the stand-in. The model's turns are replayed from
recordings/revised_jsd, as `benchmarks.replay` does it: a request with no recording is written into `--requests`.
"""

import os
import sys
import tempfile
from pathlib import Path

from benchmarks import common
from benchmarks.replay import WAITING, Replayer
from benchmarks.speedup_runs import RECORDINGS
from fixtures.messages_server import serving
from liger_perf_bot.stand_in import State, Thread, harness

COMMAND = "/liger-perf optimize jsd rows=2048 only=rewrites"
REVIEW = (
    "The idea is good, but a reader can't tell why the loss buffer now has one value for each row. Say so in a short "
    "comment where it is allocated, and give the kernel's new accumulator a name that says what it holds."
)


def approve_all(thread: Thread, replayer: Replayer) -> bool:
    def watch(_: object) -> None:
        if replayer.is_stuck.is_set():
            raise TimeoutError

    while checkpoint := thread.wait_for_checkpoint_or_end(watch):
        checkpoint.react("+1")
    return thread.job.state is State.DONE


def main() -> int:
    parser = common.parser(__doc__)
    parser.add_argument("--wait", type=float, default=0, help="Seconds to wait for each reply. Under 600.")
    parser.add_argument("--requests", type=Path, default=Path(tempfile.gettempdir(), "liger-perf-requests"))
    arguments = parser.parse_args()
    (recordings := RECORDINGS / "revised_jsd").mkdir(exist_ok=True)
    replayer = Replayer(recordings, arguments.requests, arguments.wait)
    os.environ["no_proxy"] = "127.0.0.1"
    with serving(replayer.answer) as url:
        model = {"anthropic_api_key": "not-a-key", "anthropic_base_url": url}
        with harness(common.checkout(arguments), arguments.device, timeout=3600, **model) as stand_in:
            try:
                approve_all(first := stand_in.thread().comment(COMMAND), replayer)
                (pull,) = first.pull_requests
                thread = stand_in.thread(pull.number)
                before = thread.head
                thread.review(REVIEW, "changes_requested")
                is_done = approve_all(thread, replayer)
            except TimeoutError:
                return WAITING
            finally:
                replayer.job_has_ended.set()
            commit = stand_in.github.git.diff(before, thread.head)
            parts = [
                f"--- maintainer requests changes\n{REVIEW}",
                thread.transcript(),
                f"--- {pull.title}\n{pull.body}",
            ]
            text = "\n\n".join([*parts, f"--- the new commit\n{commit}"]).replace(stand_in.github.url, "GITHUB")
            (arguments.out / "revised_thread.txt").write_text(text.replace(stand_in.bot.settings.public_url, "BOT"))
    return int(not (is_done and commit))


if __name__ == "__main__":
    sys.exit(main())
