from contextlib import ExitStack

import pytest

from fixtures.scripted import PNG
from liger_perf_bot.stand_in import harness
from tests.bot.made_up_gpu import CHECKOUT, SETTINGS, Gpu


@pytest.fixture
def gpu():
    return Gpu()


@pytest.fixture
def start(tmp_path, monkeypatch, described, give_database, gpu):
    """Starts a bot on a repository with these settings, whose one kernel is `gain`."""
    monkeypatch.setenv("LIGER_PERF_CACHE", str(tmp_path / "cache"))
    # Drawing takes longer than all the rest, and other tests do it.
    for drawing in ("regressions.plots.changes", "regressions.plots.steps", "compare.stage.compare_plot"):
        monkeypatch.setattr(f"liger_perf_workflows.{drawing}", lambda *drawn: PNG + repr(drawn).encode())

    def prepare(github):
        github.observers.append(described)
        give_database(github)

    with ExitStack() as stack:

        def start(yaml="", **settings):
            for name, content in {**CHECKOUT, SETTINGS: yaml}.items():
                (tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / "source" / name).write_text(content)
            options = {"own_launcher": gpu, "timeout": 30} | settings
            return stack.enter_context(harness(tmp_path / "source", prepare=prepare, **options))

        yield start
