"""What `optimize` checks before it spends any time: given files, a workspace to resume, and the model's settings."""

from dataclasses import replace

import pytest

from fixtures.made_up import FILE, MACHINE, SOURCE, MadeUpLab
from liger_perf_runners.terminal.llm_access import llm_from_environment
from liger_perf_runners.terminal.variant_files import read_variants
from liger_perf_runners.terminal.workspace import TerminalJob, new_workspace, reopen_workspace, stopped_job
from liger_perf_workflows.create.request import parse_create
from liger_perf_workflows.options.model_requests import parse_tune
from liger_perf_workflows.options.parsing import parse_request
from liger_perf_workflows.record import Refusal

REQUEST = parse_request("gain", ["goal=speed", "rows=64"])


class Edited(MadeUpLab):
    def read(self, path):
        return "edited\n"


def job_on(lab, given=None):
    return TerminalJob.on(lab, lab.gpu, REQUEST, [FILE], given or {})


@pytest.mark.parametrize(
    ("lab", "cause"),
    [
        (Edited(), "source has changed since the job began; undo that"),
        (MadeUpLab(commit="def456"), "began at abc123"),
        (replace(MadeUpLab(), gpu=MACHINE.model_copy(update={"simulated": True})), "began on NVIDIA H100"),
    ],
)
def test_a_job_is_not_resumed_on_other_code_or_another_gpu_and_nothing_is_lost(tmp_path, lab, cause):
    new_workspace(tmp_path / "job", job := job_on(MadeUpLab()))
    with pytest.raises(Refusal, match=cause):
        reopen_workspace(tmp_path / "job", job_on(lab), stopped_job(tmp_path / "job"))
    assert stopped_job(tmp_path / "job") == job


def test_a_resumed_job_keeps_its_options_and_only_its_budget_may_change():
    job = job_on(MadeUpLab())
    request = job.continued_by(parse_request("gain", ["variants=12", "goal=speed"]))
    assert request == REQUEST.model_copy(update={"max_variants": 12})


PARSERS = {
    "optimize": lambda words: parse_request(words[0], words[1:]),
    "tune": lambda words: parse_tune(words, {}),
    "create": lambda words: parse_create(words, {}),
}


@pytest.mark.parametrize(
    ("command", "before", "now", "had"),
    [
        ("optimize", "gain", "gain memory=+80%", "no `memory` option"),
        ("optimize", "gain memory=+20%", "gain memory=+80%", "`memory=+20%`"),
        ("optimize", "gain", "gain goal=speed", "`goal=balanced`"),
        ("optimize", "gain", "gain rows=65", "no size or `dtype` option"),
        ("optimize", "gain rows=64,4096 dtype=bf16", "gain rows=65", "`rows=64, 4096 dtype=bfloat16`"),
        ("optimize", "gain target=<1ms", "gain target=<2ms", '`target="full under 1ms"`'),
        ("optimize", "gain", "other", "the kernel `gain`"),
        ("tune", "llama", "llama compile", "`compile=off`"),
        ("tune", "Qwen/Qwen3-0.6B", "llama", "the model `Qwen/Qwen3-0.6B`"),
        ("create", "op from=a.py", "op from=b.py", "`from=a.py`"),
        ("create", "op from=a:B eps=1", "op from=a:B eps=2", "`from=a:B eps=1` at a width of 4096"),
    ],
)
def test_another_option_is_refused_with_what_the_job_has_as_it_is_typed(command, before, now, had):
    old, new = (PARSERS[command](words.split()) for words in (before, now))
    with pytest.raises(Refusal) as refused:
        TerminalJob.on(MadeUpLab(), MACHINE, old, [], {}).continued_by(new)
    assert str(refused.value).startswith(f"The stopped job has {had}, and that can't be changed.")


def test_a_resumed_job_remembers_the_files_that_it_was_given(tmp_path):
    (file := tmp_path / "mine.py").write_text(SOURCE + "changed = 1\n")
    new_workspace(tmp_path / "job", job_on(MadeUpLab(), read_variants([file], "gain", MadeUpLab())))
    _, job = reopen_workspace(tmp_path / "job", job_on(MadeUpLab()), stopped_job(tmp_path / "job"))
    assert list(job.given) == [str(file)]


def test_there_must_be_a_job_to_resume(tmp_path):
    with pytest.raises(Refusal, match="holds no job to resume"):
        stopped_job(tmp_path)


@pytest.mark.parametrize(
    ("texts", "cause"), [([SOURCE], "same as the original"), ([SOURCE + "a"] * 2, "are the same variant")]
)
def test_a_given_file_must_be_something_new(tmp_path, texts, cause):
    for number, text in enumerate(texts):
        (tmp_path / f"{number}.py").write_text(text)
    with pytest.raises(Refusal, match=cause):
        read_variants(sorted(tmp_path.iterdir()), "gain", MadeUpLab())


def test_the_environment_gives_the_model(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", " ")
    assert llm_from_environment() is None
    for name, value in {"ANTHROPIC_API_KEY": "sk-key\n", "LIGER_PERF_MODEL": "another"}.items():
        monkeypatch.setenv(name, value)
    access = llm_from_environment()
    assert (access.api_key, access.allowance.model, "sk-key" in repr(access)) == ("sk-key", "another", False)


@pytest.mark.parametrize("name", ["LIGER_PERF_MODEL_TOKEN_BUDGET", "ANTHROPIC_BASE_URL"])
def test_a_wrong_model_setting_is_named(monkeypatch, name):
    monkeypatch.setenv(name, "plenty")
    with pytest.raises(Refusal, match=f"{name} is wrong"):
        llm_from_environment()
