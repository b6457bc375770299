import json

from benchmarks import bot_faults


def test_a_small_fault_benchmark_loses_nothing_and_repeats_nothing(database_url):
    figures = bot_faults.run(database_url, jobs=12, kills=8, seed=1)
    assert all(figures["checks"].values()), json.dumps(figures, indent=1)
    assert figures["pull requests"] == 11
    assert {"5xx after a write took effect", "rate limits", "renames", "suspensions"} <= set(figures["faults"])
