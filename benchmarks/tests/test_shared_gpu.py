import threading
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.shared_gpu import Turns


def test_timing_runs_alone_and_goes_first_and_the_rest_runs_together(tmp_path):
    turns, done, both = Turns(tmp_path), [], threading.Barrier(2, timeout=30)

    def verify():
        with turns.together(share=0.4):
            both.wait()
            done.append("verified")

    def measure():
        with turns.alone():
            done.append("timed")

    with ThreadPoolExecutor(3) as pool:
        with turns.together():
            waiting = [pool.submit(measure)]
            while not turns.is_wanted_alone:
                time.sleep(0.01)
            assert done == []
        waiting += [pool.submit(verify) for _ in range(2)]
        for each in waiting:
            each.result()
    assert done == ["timed", "verified", "verified"]


def test_work_waits_until_its_share_of_the_memory_is_free(tmp_path):
    turns, done = Turns(tmp_path), []

    def verify(share):
        with turns.together(share):
            done.append(share)

    with ThreadPoolExecutor(2) as pool:
        with turns.together(0.5):
            large = pool.submit(verify, 0.6)
            pool.submit(verify, 0.4).result(timeout=30)
            assert done == [0.4]
        large.result(timeout=30)
    assert done == [0.4, 0.6]
