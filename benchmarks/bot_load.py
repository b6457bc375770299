"""Measures the bot under a burst of deliveries, with many checkpoints waiting, and at rest.

    python -m benchmarks.bot_load burst|polling|memory [--out FOLDER]

The first two run on SQLite and on PostgreSQL, each new and with 100,000 old jobs. Exits with 1 if a target is missed.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import random
import re
import signal
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import delete, func, select

from benchmarks import bot_history
from benchmarks.bot_rig import Rig, rig, wait_until
from fixtures.postgres import postgresql
from liger_perf_bot.stand_in import MAINTAINER, Comment, State
from liger_perf_bot.stand_in.harness import UNPACED
from liger_perf_bot.stand_in.world.state import APP, Call
from liger_perf_bot.store.tables import Delivery, Job

DELIVERIES, CONNECTIONS, BURSTS = 2000, 50, 3
WAITING, OLD_JOBS = 500, 100_000
APPROVALS = 30
# GitHub's: requests an hour that aren't answered with 304, and GETs a minute.
HOURLY_LIMIT, MINUTE_LIMIT = 5000, 900

Figures = dict[str, Any]


def send_all(port: int, requests: list[bytes]) -> list[tuple[float, int]]:
    """Each one's seconds and status. A connection sends its next as soon as it has its answer."""
    results = []

    async def connection() -> None:
        began = time.perf_counter()
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while requests:
            writer.write(requests.pop())
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
            results.append((time.perf_counter() - began, int(head.split()[1])))
            began = time.perf_counter()
        writer.close()

    async def together() -> None:
        await asyncio.gather(*(connection() for _ in range(CONNECTIONS)))

    asyncio.run(together())
    return results


def one_burst(bot: Rig, client: ProcessPoolExecutor, is_last: bool) -> Figures:
    """Every delivery is a command, so each has to be stored."""
    github, requests, guids = bot.github, [], set()
    issues = [next(github.numbers) for _ in range(200)]
    for number in range(DELIVERIES):
        comment = Comment(issues[number % len(issues)], MAINTAINER, "/liger-perf status")
        github.comments[comment.id] = comment
        webhook = github.webhook("created", comment)
        headers = github.headers(webhook) | {"Host": "bot", "Content-Length": str(len(webhook.body))}
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        requests.append(f"POST /webhook HTTP/1.1\r\n{head}\r\n".encode() + webhook.body)
        guids.add(webhook.guid)
    before = len(bot.cluster.claims)
    for _ in range(4):
        github.add_comment(next(github.numbers), MAINTAINER, "/liger-perf tune geglu auto")
    assert wait_until(lambda: len(bot.cluster.claims) > before, 120)
    before = len(bot.cluster.claims)
    results = client.submit(send_all, bot.replicas[0].port, requests[::-1]).result()
    seconds = sorted(each for each, _ in results)
    figures = {
        "p50_seconds": round(statistics.median(seconds), 3),
        "p99_seconds": round(seconds[int(len(seconds) * 0.99)], 3),
        "accepted": sum(status == 202 for _, status in results),
        "stages_begun_meanwhile": len(bot.cluster.claims) - before,
        "load_average": round(os.getloadavg()[0], 1),
    }
    with bot.store.engine.begin() as connection:
        figures["stored"] = connection.scalar(select(func.count()).where(Delivery.guid.in_(guids)))
        if not is_last:
            # The next burst must find the bot as this one did.
            connection.execute(delete(Delivery).where(Delivery.guid.in_(guids)))
    if not is_last:
        assert wait_until(lambda: bot_history.is_idle(bot.store), 300)
    return figures | {"issues": set(issues)}


def burst(rigs: dict[str, Rig]) -> Figures:
    runs: dict[str, list[Figures]] = {name: [] for name in rigs}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as client:
        client.submit(send_all, next(iter(rigs.values())).replicas[0].port, []).result()
        # Interleaved, so that a busy moment on the machine falls on all alike.
        for number in range(BURSTS):
            for name, bot in rigs.items():
                is_last = (number, name) == (BURSTS - 1, list(rigs)[-1])
                runs[name].append(run := one_burst(bot, client, is_last))
                issues = run.pop("issues")
                print(name, run, file=sys.stderr)
    # The very last burst is followed to its answers.
    wait_until(lambda: bot_history.is_idle(bot.store), 900)
    answered = sum(each.author == APP and each.issue in issues for each in bot.github.comments.values())
    p99 = {name: statistics.median(run["p99_seconds"] for run in each) for name, each in runs.items()}
    every = [run for each in runs.values() for run in each]
    checks = {
        "every p99 is under 1 s": all(run["p99_seconds"] < 1 for run in every),
        "none is lost": all(run["accepted"] == run["stored"] == DELIVERIES for run in every),
        "each of the last burst is answered once": answered == DELIVERIES,
        "old jobs add at most a half": _at_most_a_half_more(p99),
    }
    return {"median_p99_seconds": p99, "answered": answered, "runs": runs, "checks": checks}


def poll_one(bot: Rig) -> Figures:
    """At the default pace. All 500 are minutes old, and none has been looked at before."""
    github, began, chance = bot.github, time.time(), random.Random(1)
    for number in range(WAITING):
        bot_history.add_checkpoint(bot.store, github, age=number)

    def polls_so_far() -> list[Call]:
        return [call for call in github.calls if call.path.endswith("/reactions")]

    while len({call.path for call in polls_so_far()}) < WAITING and time.time() < began + 900:
        time.sleep(2)
    swept_at = time.time()
    time.sleep(20)
    polls = polls_so_far()

    def approve(number: int, pause: float) -> float:
        time.sleep(3 * number)
        job, comment = bot_history.add_checkpoint(bot.store, github, age=0)
        time.sleep(pause)
        comment.react("+1")
        reacted_at = time.time()
        while time.time() < reacted_at + 120:
            with bot.store.engine.connect() as connection:
                if connection.scalar(select(Job.state).where(Job.id == job)) is not State.AWAITING_APPROVAL:
                    break
            time.sleep(0.1)
        return time.time() - reacted_at

    with ThreadPoolExecutor(APPROVALS) as people:
        waits = list(people.map(approve, range(APPROVALS), [chance.uniform(1, 9) for _ in range(APPROVALS)]))
    times = [call.at for call in polls_so_far()]
    return {
        "most_polls_in_a_minute": max(sum(start <= at < start + 60 for at in times) for start in times),
        "checkpoints_looked_at": len({call.path for call in polls}),
        "polls_that_cost_quota": sum(call.status != 304 for call in polls),
        "seconds_to_look_at_all": round(swept_at - began),
        "polls_after_that": dict(Counter(call.status for call in polls if call.at > swept_at)),
        "mean_seconds_to_notice": round(statistics.mean(waits), 1),
        "most_seconds_to_notice": round(max(waits), 1),
        "load_average": round(os.getloadavg()[0], 1),
    }


def polling(rigs: dict[str, Rig]) -> Figures:
    with ThreadPoolExecutor(len(rigs)) as together:
        runs = dict(zip(rigs, together.map(poll_one, rigs.values()), strict=True))
    every = runs.values()
    checks = {
        "under a fifth of the minute's limit": all(run["most_polls_in_a_minute"] < MINUTE_LIMIT / 5 for run in every),
        # A token lasts an hour, and with it each ETag.
        "going through them all costs under a fifth of the hour's limit": all(
            run["checkpoints_looked_at"] == WAITING and run["polls_that_cost_quota"] < HOURLY_LIMIT / 5 for run in every
        ),
        "a fresh 👍 is noticed within 15 s": all(run["most_seconds_to_notice"] < 15 for run in every),
        "old jobs add at most a half": _at_most_a_half_more(
            {name: run["mean_seconds_to_notice"] for name, run in runs.items()}
        ),
    }
    return {"runs": runs, "checks": checks}


def _at_most_a_half_more(seconds: dict[str, float]) -> bool:
    return all(seconds[f"{name} with old jobs"] <= 1.5 * seconds[name] for name in ("sqlite", "postgresql"))


def _serve_afresh() -> None:
    os.execv(sys.executable, [sys.executable, "-m", "liger_perf_bot", "serve"])


def memory(new_database: Callable[[], str]) -> Figures:
    """The real `serve`, with the real workflows and a model's key, once it has answered a command."""
    megabytes = {}
    for name, url in (("sqlite", None), ("postgresql", new_database())):
        model = {"anthropic_api_key": "unused", "anthropic_base_url": "http://127.0.0.1"}
        with rig(url, main=_serve_afresh, **model) as bot:
            bot.github.add_comment(1, MAINTAINER, "/liger-perf help")
            assert wait_until(lambda: len(bot.github.comments) == 2, 60)
            time.sleep(15)
            status = Path(f"/proc/{bot.replicas[0].process.pid}/status").read_text()
            megabytes[name] = round(int(re.findall(r"VmRSS:\s+(\d+)", status)[0]) * 1024 / 1e6)
    return {"resident_megabytes": megabytes, "checks": {"under 200 MB": max(megabytes.values()) < 200}}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["burst", "polling", "memory"])
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results/bot")
    arguments = parser.parse_args()
    # As an exception, so that the bots and the database are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        server = stack.enter_context(postgresql(durable=True))
        if arguments.part == "memory":
            figures = memory(server.new_database)
        else:
            settings = {**UNPACED, "slots": 4} if arguments.part == "burst" else {}
            rigs = {
                name + " with old jobs" * bool(old): stack.enter_context(
                    rig(url(), fill=partial(bot_history.add_old_jobs, old), **settings)
                )
                for name, url in (("sqlite", lambda: None), ("postgresql", server.new_database))
                for old in (0, OLD_JOBS)
            }
            figures = burst(rigs) if arguments.part == "burst" else polling(rigs)
    text = json.dumps({"cores": os.cpu_count(), **figures}, indent=2, ensure_ascii=False)
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / f"{arguments.part}.json").write_text(text + "\n")
    print(text)
    return int(not all(figures["checks"].values()))


if __name__ == "__main__":
    sys.exit(main())
