"""Runs jobs through kills, lost replies, muddled deliveries, outages, suspensions and renames, and counts the harm.

    python -m benchmarks.bot_faults sqlite|postgresql [--jobs N] [--kills N] [--seed N] [--control] [--out FOLDER]

PostgreSQL gets three replicas. Exits with 1 if a job was lost or anything was made twice. The seed fixes the
schedule and the odds; which call meets which fault depends on timing.
"""

import argparse
import json
import os
import random
import re
import signal
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from sqlalchemy import select

from benchmarks.bot_history import is_idle
from benchmarks.bot_rig import Replica, Rig, rig, serve_scripted, wait_until
from fixtures.postgres import postgresql
from liger_perf_bot.github.repo import Repo
from liger_perf_bot.stand_in import MAINTAINER, State
from liger_perf_bot.stand_in.harness import UNPACED
from liger_perf_bot.stand_in.world.github import Delivered, Webhook
from liger_perf_bot.stand_in.world.state import APP, Fault
from liger_perf_bot.store.tables import Job

REVISED = "/liger-perf tune geglu variants=2"
# By command, how the bot's comments must begin: each once, in this order.
THREADS = {
    "/liger-perf measure geglu": ["**`measure geglu`: done.**", "Measured"],
    "/liger-perf tune geglu auto": ["**`tune geglu`: done.**", "Table", "Report"],
    "/liger-perf tune geglu": ["**`tune geglu`: done.**", "Table", "Report"],
    # It opens two pull requests.
    "/liger-perf tune swiglu": ["**`tune swiglu`: done.**", "Table", "Report"],
    REVISED: ["**`tune geglu`: cancelled.**", "Table", "**Revising,**", "**`tune geglu`: done.**", "Table", "Report"],
    "/liger-perf step geglu": ["**`step geglu`: done.**", "Measured"],
    "/liger-perf autopatch geglu auto": ["**`autopatch geglu`: done.**", "Profile", "Table", "Report"],
    "/liger-perf create geglu auto\n```python\ndef op(x): ...\n```": [
        "**`create geglu`: done.**",
        "Profile",
        "Table",
        "Report",
    ],
}
HELP = "Start a line with"
# Short leases and waits, so that recovery takes seconds. Runners are killed too often for the usual three attempts.
SETTINGS = UNPACED | {
    "polls_per_minute": 600,
    "worker_lease_seconds": 5,
    "lease_seconds": 8,
    "start_seconds": 1,
    "tick_seconds": 0.2,
    "poll_seconds": 1,
    "backoff_seconds": 0.2,
    "catch_up_seconds": 4,
    "most_attempts": 20,
    "slots": 10,
}
OUTAGE_SECONDS = 6
SUSPENSION_SECONDS = 3
MOST_OPEN_JOBS = 40


class Trouble:
    def __init__(self, bot: Rig, chance: random.Random, couriers: ThreadPoolExecutor) -> None:
        self._bot, self._chance, self._couriers = bot, chance, couriers
        self._github_back_at = 0.0
        self._victim: Replica | None = None
        self._lock = threading.Lock()
        self._last_sent = 0
        self.counts = Counter[str]()
        bot.github.intercept, bot.github.courier = self._fault, self._carry

    def kill_a_runner(self) -> None:
        """One that is at work on a stage, if there soon is one."""

        def at_work() -> list[Any]:
            claimed = {pid for _, pid in self._bot.cluster.claims}
            return [runner.process for runner in self._bot.cluster.alive() if runner.process.pid in claimed]

        if wait_until(at_work, 4) and (processes := at_work()):
            self._chance.choice(processes).kill()

    def kill_a_bot(self) -> None:
        """Every other one just as GitHub takes a new comment or pull request, if that soon happens."""
        victim = self._chance.choice(self._bot.replicas)
        if self.counts["bots killed"] % 2:
            self._victim = victim
            wait_until(lambda: self._victim is None, 2)
            self._victim = None
        victim.kill()
        self.counts["bots killed"] += 1
        victim.start()

    def outage(self) -> None:
        self._github_back_at = time.time() + OUTAGE_SECONDS

    def suspend(self) -> None:
        self._bot.github.is_suspended = True
        threading.Timer(SUSPENSION_SECONDS, setattr, [self._bot.github, "is_suspended", False]).start()
        self._count("suspensions")

    def rename(self, number: int) -> None:
        self._bot.github.rename(f"Kernels-{number}")
        self._count("renames")

    def _count(self, what: str) -> None:
        with self._lock:
            self.counts[what] += 1

    def _fault(self, method: str, path: str) -> Fault | None:
        if time.time() < self._github_back_at:
            self._count("calls during the outage")
            return Fault(method, path, 503)
        creates, draw = method == "POST" and re.search(r"/(comments|pulls)$", path), self._chance.random()
        if creates and (victim := self._victim):
            victim.process.kill()
            self._victim = None
            self._count("of those, while a write was in flight")
        elif method != "GET" and draw < (0.15 if creates else 0.05):
            self._count("5xx after a write took effect")
            return Fault(method, path, 502, after_effect=True)
        elif draw > 0.995 or (creates and not self.counts["rate limits"]):
            self._count("rate limits")
            return Fault(method, path, self._chance.choice([403, 429]), headers={"Retry-After": "1"})
        elif draw > 0.98:
            self._count("5xx before a call took effect")
            return Fault(method, path, 503)
        return None

    def _carry(self, webhook: Webhook) -> None:
        number = len(self._bot.github.webhooks)
        if time.time() < self._github_back_at or self._chance.random() < 0.05:
            self._count("deliveries dropped")
            self._bot.github.deliveries.append(Delivered(webhook, 0))
            return
        twice = self._chance.random() < 0.25
        for _ in range(1 + twice):
            self._couriers.submit(self._deliver, webhook, number, self._chance.uniform(0, 0.5))
        if twice:
            self._count("deliveries sent twice")

    def _deliver(self, webhook: Webhook, number: int, delay: float) -> None:
        time.sleep(delay)
        if number < self._last_sent:
            self._count("deliveries out of order")
        self._last_sent = max(number, self._last_sent)
        self._bot.github.deliver(webhook)


class People:
    def __init__(self, bot: Rig, chance: random.Random) -> None:
        self._github, self._chance = bot.github, chance
        self._decided: set[int] = set()
        self._revised: set[int] = set()
        self.commands: dict[int, str] = {}
        self.asked_for_help: set[int] = set()

    def start_a_job(self) -> None:
        issue = next(self._github.numbers)
        self.commands[issue] = list(THREADS)[len(self.commands) % len(THREADS)]
        self._github.add_comment(issue, MAINTAINER, self.commands[issue])
        if self._chance.random() < 0.25:
            self.asked_for_help.add(issue)
            self._github.add_comment(issue, MAINTAINER, "/liger-perf help")

    def approve(self) -> int:
        """Returns the number of jobs that have said their last."""
        comments = list(self._github.comments.values())
        for comment in comments:
            if "**Next:** react" in comment.body and comment.id not in self._decided:
                self._decided.add(comment.id)
                if self.commands[comment.issue] == REVISED and comment.issue not in self._revised:
                    self._revised.add(comment.issue)
                    self._github.add_comment(comment.issue, MAINTAINER, "/liger-perf revise drop 1")
                elif self._chance.random() < 0.5:
                    comment.react("+1")
                else:
                    self._github.add_comment(comment.issue, MAINTAINER, "/liger-perf approve")
        return sum(comment.body.startswith(("Measured", "Report")) for comment in comments)


def _serve_without_look_up() -> None:
    Repo.own_comments = lambda *_: []
    serve_scripted()


def run(database_url: str | None, jobs: int, kills: int, seed: int, control: bool = False) -> dict[str, Any]:
    """Half of the kills are of bots. Runners are killed as often, or more, since some exit first."""
    chance, began, rounds = random.Random(seed), time.time(), kills // 2
    launches = iter(range(10**9))
    main = _serve_without_look_up if control else serve_scripted
    with (
        rig(
            database_url,
            3 if database_url else 1,
            main=main,
            copies=lambda: 1 + (next(launches) % 4 == 0),
            **SETTINGS,
        ) as bot,
        ThreadPoolExecutor(16) as couriers,
    ):
        trouble, people = Trouble(bot, random.Random(seed + 1), couriers), People(bot, chance)

        def runners_killed() -> int:
            bot.cluster.alive()
            return sum(runner.process.exitcode == -9 for runner in list(bot.cluster.runners))

        for number in range(rounds):
            if number == rounds // 2:
                trouble.outage()
            if number % 10 == 1:
                trouble.rename(number)
            if number % 10 == 3:
                trouble.suspend()
            while len(people.commands) < jobs * (number + 1) / rounds:
                people.start_a_job()
            # However slow the machine, the kills are spread over the jobs' whole course.
            wait_until(lambda: people.approve() >= len(people.commands) - MOST_OPEN_JOBS, 60)
            time.sleep(chance.uniform(0.2, 1))
            for _ in range(min(number + 1 - runners_killed(), 3)):
                trouble.kill_a_runner()
            trouble.kill_a_bot()
            bot.wait_until_ready()
            print(f"{number + 1} of {rounds} rounds, {time.time() - began:.0f} s", file=sys.stderr)

        def settled() -> bool:
            people.approve()
            if runners_killed() < rounds:
                trouble.kill_a_runner()
            time.sleep(0.5)
            with bot.store.engine.connect() as connection:
                begun = len(set(connection.scalars(select(Job.issue))))
            helped = {comment.issue for comment in list(bot.github.comments.values()) if comment.text.startswith(HELP)}
            return begun >= jobs and helped >= people.asked_for_help and is_idle(bot.store) and not bot.cluster.alive()

        wait_until(settled, 180 + 6 * jobs)
        bot.github.courier = lambda _: None
        figures = judge(bot, people)
        faults = dict(sorted(trouble.counts.items())) | {"runners killed": runners_killed()}
    wrong = (
        "jobs lost",
        "comments made twice",
        "pull requests made twice",
        "stages claimed twice",
        "runners left over",
    )
    figures["checks"] = {f"no {what}": not figures[what] for what in (*wrong, "internal errors")}
    figures["checks"]["a second runner exits with 3"] = set(figures["exits of second runners"]) == {"3"}
    figures["checks"][f"at least {kills} kills"] = faults["bots killed"] + faults["runners killed"] >= kills
    run_itself = {"seconds": round(time.time() - began), "load_average": round(os.getloadavg()[1], 1)}
    return {"jobs": jobs, "replicas": len(bot.replicas), "seed": seed, **run_itself, "faults": faults, **figures}


def judge(bot: Rig, people: People) -> dict[str, Any]:
    """From what GitHub holds. A copy that the bot deleted again still counts as made."""
    github, lost, twice, pulls_twice = bot.github, [], 0, 0
    made = [each for each in (*github.comments.values(), *github.deleted_comments) if each.author == APP]
    with bot.store.engine.connect() as connection:
        jobs = connection.execute(select(Job.issue, Job.key, Job.state).order_by(Job.id)).all()
    for issue, command in people.commands.items():
        said = [each.text for each in made if each.issue == issue]
        course = [text for text in said if not text.startswith(HELP)]
        expected = THREADS[command]
        wants_pull, states = ("Report" in expected) + ("swiglu" in command), [State.CANCELLED] * (command == REVISED)
        twice += max(len(said) - len(expected) - (issue in people.asked_for_help), 0)
        own = [job for job in jobs if job.issue == issue]
        pulls = [pull for pull in github.pull_requests if any(job.key in pull.branch for job in own)]
        pulls_twice += max(len(pulls) - wants_pull, 0)
        in_order = iter(course)
        told = all(any(text.startswith(start) for text in in_order) for start in expected)
        helped = issue not in people.asked_for_help or len(said) > len(course)
        if [job.state for job in own] != [*states, State.DONE] or len(pulls) < wants_pull or not (told and helped):
            lost.append({"command": command, "states": [job.state for job in own], "said": said})
    claims, launched = bot.cluster.claims, Counter(runner.launch for runner in bot.cluster.runners)
    claimed, winners = Counter(launch for launch, _ in claims), {pid for _, pid in claims}
    seconds = [each.process for each in bot.cluster.runners if launched[each.launch] > 1 and claimed[each.launch]]
    logs = "".join(replica.log.read_text() for replica in bot.replicas).splitlines()
    return {
        "pull requests": len(github.pull_requests),
        "comments": sum(each.author == APP for each in github.comments.values()),
        "launches": len(launched),
        "exits of second runners": dict(Counter(str(each.exitcode) for each in seconds if each.pid not in winners)),
        "jobs lost": lost,
        "comments made twice": twice,
        "pull requests made twice": pulls_twice,
        "stages claimed twice": sum(count > 1 for count in claimed.values()),
        "runners left over": len(bot.cluster.alive()),
        "internal errors": [line for line in logs if '"level": "ERROR"' in line][:5],
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("database", choices=["sqlite", "postgresql"])
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--control", action="store_true", help="Resend with no look-up, which must make duplicates.")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results/bot")
    arguments = parser.parse_args()
    # As an exception, so that the bots and the database are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        shared = arguments.database == "postgresql"
        url = stack.enter_context(postgresql(durable=True)).new_database() if shared else None
        figures = run(url, arguments.jobs, arguments.kills, arguments.seed, arguments.control)
    text = json.dumps(figures, indent=2, ensure_ascii=False)
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / f"faults_{arguments.database}{'_control' * arguments.control}.json").write_text(text + "\n")
    print(text)
    return int(not all(figures["checks"].values()))


if __name__ == "__main__":
    sys.exit(main())
