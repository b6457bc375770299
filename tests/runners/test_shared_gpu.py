import threading
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.shared_gpu import Turns


def test_timing_runs_alone_and_goes_first_and_the_rest_runs_together():
    turns, done, both = Turns(2), [], threading.Barrier(2, timeout=30)

    def verify():
        with turns.together(verifying=True):
            both.wait()
            done.append("verified")

    def measure():
        with turns.alone():
            done.append("timed")

    with ThreadPoolExecutor(3) as pool:
        with turns.alone():
            waiting = [pool.submit(work) for work in (verify, verify, measure)]
            while not turns.waiting_to_time:
                time.sleep(0.01)
            assert done == []
        for each in waiting:
            each.result()
    assert done == ["timed", "verified", "verified"]
