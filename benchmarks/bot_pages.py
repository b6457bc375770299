"""How long the pages take over 100,000 made-up measurements, from a real bot process over HTTP.

    python -m benchmarks.bot_pages

Each measurement is a forward time, a backward time and a peak memory. All are of one kernel on one GPU, so that none
is spared by an index, and the database also holds 100,000 jobs.
"""

import argparse
import json
import os
import random
import signal
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median

import requests
from sqlalchemy import insert

from benchmarks.bot_history import add_old_jobs
from benchmarks.bot_rig import rig
from fixtures.postgres import postgresql
from liger_perf_bot.stand_in.world.github import StandIn
from liger_perf_bot.stand_in.world.state import REPOSITORY, REPOSITORY_ID
from liger_perf_bot.store.database import Store
from liger_perf_bot.store.history_tables import Point, Run, Series

MEASUREMENTS = 100_000
# By the number of shapes that share the measurements. With 20, each has as many as a chart holds.
LAYOUTS = {"one shape": 1, "20 shapes": 20}
REQUESTS = 10
KERNELS = f"/repos/{REPOSITORY}"


def fill(shapes: int, store: Store, github: StandIn) -> None:
    add_old_jobs(MEASUREMENTS, store, github)
    rng, runs, now = random.Random(0), range(1, MEASUREMENTS // shapes + 1), time.time()
    place = {"repository_id": REPOSITORY_ID, "branch": "main", "gpu": "Made-up GPU", "kernel": "geglu", "model": ""}
    labels = [f"{1024 * number}×4096 bfloat16" for number in range(1, shapes + 1)]

    def point(series: int, run: int) -> dict[str, object]:
        forward, backward = (series * us * rng.gauss(1, 0.01) for us in (10, 20))
        # Only the first run was a profile, so the search for a limit goes all the way back.
        profiled = {"forward_limit_us": 8 * series, "backward_limit_us": 12 * series, "bound": "memory"}
        times = {"forward_us": forward, "backward_us": backward, "full_us": forward + backward}
        where = {"series_id": series, "run_id": run, "at": now - 600 * (len(runs) - run)}
        return where | times | {"peak_bytes": series * 2**24} | (profiled if run == 1 else dict.fromkeys(profiled))

    tables = {
        Series: [place | {"provider": "liger", "case_key": label, "shape": label} for label in labels],
        Run: [
            {"job_id": run, "stage": "check", "commit": f"{run:040x}", "toolchain": f"torch {20 * run // len(runs)}"}
            for run in runs
        ],
        Point: [point(series, run) for run in runs for series in range(1, shapes + 1)],
    }
    with store.engine.begin() as connection:
        for table, rows in tables.items():
            connection.execute(insert(table), rows)
        if store.is_shared:
            connection.exec_driver_sql("ANALYZE")


def timed(url: str, must_hold: str, count: int = REQUESTS) -> dict[str, float]:
    seconds = []
    for _ in range(count):
        started = time.perf_counter()
        response = requests.get(url, timeout=120)
        seconds.append(round(time.perf_counter() - started, 3))
        assert response.status_code == 200 and must_hold in response.text, (url, response.text[:2000])
    return {
        "first": seconds[0],
        "median": round(median(seconds), 3),
        "most": max(seconds),
        "bytes": len(response.content),
    }


def pages(database_url: str | None, shapes: int) -> dict[str, dict[str, float]]:
    with rig(database_url, fill=partial(fill, shapes)) as bot:
        root, each = f"http://127.0.0.1:{bot.replicas[0].port}", MEASUREMENTS // shapes
        history, drawn = f"{root}{KERNELS}/kernels/geglu", f"{each:,} measurements"
        return {
            # The first request of all: it also compiles the templates and asks GitHub whether the repository is public.
            "history": timed(history, drawn),
            "history, last page": timed(f"{history}?page={each // 50}", drawn),
            "ranking": timed(root + KERNELS, "/liger-perf optimize geglu"),
            "queue": timed(root, "optimize geglu"),
            "latest CSV": timed(f"{root}{KERNELS}/history.csv", "geglu,liger"),
            "whole CSV": timed(f"{root}{KERNELS}/history.csv?all=1", "geglu,liger", count=1),
        }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results/bot")
    out = parser.parse_args().out
    # As an exception, so that the bots and the database are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with postgresql() as server:
        seconds = {
            f"{database}, {layout}": pages(url(), shapes)
            for database, url in (("sqlite", lambda: None), ("postgresql", server.new_database))
            for layout, shapes in LAYOUTS.items()
        }
    slowest = max(its["most"] for each in seconds.values() for page, its in each.items() if page != "whole CSV")
    figures = {"cores": os.cpu_count(), "load_average": round(os.getloadavg()[0], 1), "measurements": MEASUREMENTS}
    text = json.dumps(figures | {"seconds": seconds, "checks": {"every page within 1 s": slowest < 1}}, indent=2)
    out.mkdir(parents=True, exist_ok=True)
    (out / "pages.json").write_text(text + "\n")
    print(text)
    return int(slowest >= 1)


if __name__ == "__main__":
    sys.exit(main())
