import json

import pytest

from fixtures.made_up import reading
from liger_perf_workflows.compare.records import SideBySide
from liger_perf_workflows.compare.request import parse_compare
from liger_perf_workflows.lab.experiments import ProviderResults, Providers
from tests.workflows import made_up_history


@pytest.fixture
def branch(tmp_path, monkeypatch):
    def providers(_, experiment):
        readings = {
            "liger": reading(),
            "pytorch": reading(forward=3, backward=5, memory=2),
            "torch_compile": reading(forward=0.1, backward=0.1),
            "cutile": reading(forward=0.5, backward=0.5),
        }
        remarks = {"cutedsl": "It can't be loaded here. <b>", "torch_compile": "Not checked."}
        found = {"right": ["liger", "pytorch", "cutile"], "readings": readings, "remarks": remarks}
        return Providers(cases=[ProviderResults(case=case, **found) for case in experiment.cases])

    monkeypatch.setattr(made_up_history.MadeUpLab, "_CompareProviders", providers, raising=False)
    return made_up_history.Branch(tmp_path)


def test_the_best_provider_is_the_fastest_that_was_checked(branch, said):
    result = branch.run("compare", branch.commits[0], parse_compare(["gain"], {}), SideBySide)
    pytorch = result.sizes[0].figures["pytorch"]
    assert (round(pytorch.speedup, 2), pytorch.memory_ratio) == (0.25, 2)
    assert [each["fastest"] for each in json.loads((branch.folder / "best.json").read_text())["best"]] == ["cutile"] * 3
    said(branch.message)


def test_a_sweep_of_models_has_one_size_for_each(branch):
    result = branch.run(
        "compare", branch.commits[0], parse_compare(["gain", "--sweep-mode=model_config"], {}), SideBySide
    )
    assert [(size.model, size.shape) for size in result.sizes] == [("big_model", "2048×8192 bfloat16")]


def test_a_comment_gets_the_table_and_the_plot(branch, start, gpu, said):
    thread = start().thread().comment("/liger-perf compare gain --sweep-mode token_length")
    gpu.run()
    assert thread.wait_for_end().status.text.startswith("**`compare gain`: done.** From `main` at")
    said(thread.last_answer)
    assert "/blob/liger-perf/plots/gain/" in thread.last_answer
