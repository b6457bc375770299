"""`step`, and `bench` and `check` on models, through real transformers and Triton's interpreter."""

import json

import pytest

from fixtures.toy_models import FORWARD
from liger_perf_runners.terminal.job import with_its_file
from liger_perf_workflows.liger.paths import MONKEY_PATCH
from liger_perf_workflows.options.model_requests import parse_step
from tests.runners.command_line import in_this_process
from tests.runners.repositories import GAIN, Repository

DROPS_THE_MASK = 'model.register_forward_pre_hook(lambda _, a, k: (a, k | {"attention_mask": None}), with_kwargs=True)'
ENDS_DROPOUT = "            module.attention_dropout = 0.0\n            "
WITH_A_FORWARD = """def lm_forward(self, *args, labels=None, images=None, **kwargs):
    return type(self).forward(self, *args, labels=labels, images=images, **kwargs)


def apply_liger_kernel_to_llama(gain: bool = True, model=None):
    if model is not None:
        model.forward = MethodType(lm_forward, model)
"""
BROKEN = """def apply_liger_kernel_to_mistral(gain: bool = True, model=None):
    apply_liger_kernel_to_llama(gain, model)
    raise RuntimeError("It has never worked.")


MODEL_TYPE_TO_APPLY_LIGER_FN = {"mistral": apply_liger_kernel_to_mistral, """


@pytest.fixture
def repo(toy_with_models, cache):
    return Repository(toy_with_models)


def test_step_lists_the_ops_of_real_liger_and_counts_what_checkpointing_repeats(liger, cache, tmp_path):
    (config := tmp_path / "my model.json").write_text('\ufeff{"model_type": "gemma2", "auto_map": {}}')
    flags = ["--repo", liger, "--device", "cpu", "--json", "--workspace", tmp_path / "job"]
    result = json.loads(in_this_process("step", config, "checkpointing=on", *flags).stdout)
    ops = {each["op"]["kernel"]: each["op"] for each in result["results"]["step"]["shares"]}
    assert {kernel: (its["forwards"], its["backwards"]) for kernel, its in ops.items()} == {
        "rms_norm": (17, 9),
        "geglu": (4, 2),
        "rope": (4, 2),
        "fused_linear_cross_entropy": (1, 1),
    }
    message = result["messages"]["step"]
    assert result["status"] == "done" and " ms" not in message and not result["results"]["step"]["tiny_faults"]
    assert "remote code is left out" in message


@pytest.mark.parametrize(
    ("model", "answer"),
    [
        ("lama", "The nearest names are `llama`"),
        ("mistral", "doesn't patch `mistral`"),
        ("vit", "not a causal language model"),
        ({"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}, "needs remote code"),
        ({"model_type": "llama", "num_hidden_layers": 10**9}, "up to 1024 layers"),
        ({"model_type": "llama", "hidden_size": "wide"}, "can't build"),
        ("missing.json", "There is no file"),
    ],
)
def test_a_model_that_cannot_be_used_gets_its_cause(repo, model, answer):
    if isinstance(model, dict):
        model = repo.write("config.json", json.dumps(model)).folder / "config.json"
    status, result = repo.run("step", model)
    assert (status, answer in result["error"]) == (2, True), result


def test_a_patch_that_is_wrong_or_does_nothing_is_not_timed(repo):
    status, result = repo.edit("self.variance_epsilon", "1e-6", FORWARD).run("step", "llama")
    assert (status, "doesn't give Hugging Face's results" in result["messages"]["step"]) == (1, True)
    status, result = repo.edit("elif gain:", "elif not gain:", MONKEY_PATCH).run("step", "llama")
    assert (status, "none of its kernels ran" in result["error"]) == (2, True)


def test_step_says_what_only_a_trainers_batches_show(repo):
    repo.edit("    elif gain:\n", f"    elif gain:\n        {DROPS_THE_MASK}\n", MONKEY_PATCH)
    status, result = repo.run("step", "llama")
    assert (status, "In padding and ignored labels: It gets" in result["messages"]["step"]) == (0, True)


@pytest.mark.parametrize("folder", ["llama", "out/checkpoint-500"])
def test_a_folder_wins_over_a_name_or_a_hub_id(tmp_path, monkeypatch, folder):
    (tmp_path / folder).mkdir(parents=True)
    (tmp_path / folder / "config.json").write_text('{"model_type": "mine"}')
    monkeypatch.chdir(tmp_path)
    assert with_its_file(parse_step([folder], {})).config == {"model_type": "mine"}
    assert with_its_file(parse_step(["gemma2"], {})).config is None


@pytest.mark.parametrize(
    ("path", "old", "new", "verdict", "answer"),
    [
        (FORWARD, "wide.pow(2)", "wide.square()", "fine", "right, after 20 trials"),
        (FORWARD, "self.weight", "self.weight.detach()", "wrong", "doesn't give the gradient of"),
        (
            MONKEY_PATCH,
            "LlamaRMSNorm.forward =",
            "LlamaRMSNorm.foward =",
            "wrong",
            "by class, and in 1 more: none of Liger's ops",
        ),
        (MONKEY_PATCH, "in model.modules()", "in model.model.layers.modules()", "results changed", "less often"),
        (MONKEY_PATCH, "    elif gain:\n", f"    elif gain:\n        {DROPS_THE_MASK}\n", "wrong", "ignored labels"),
        (MONKEY_PATCH, "            if isinstance", f"{ENDS_DROPOUT}if isinstance", "wrong", "`attention_dropout=0.1`"),
    ],
)
def test_bench_judges_a_models_code_by_a_tiny_model(repo, path, old, new, verdict, answer):
    repo.edit(old, new, path).commit()
    _, result = repo.run("bench", "--base", repo.first)
    assert (result["verdict"], answer in result["message"]) == (verdict, True), result["message"]


def test_a_model_that_is_broken_at_the_base_holds_up_only_a_change_of_its_own(repo):
    base = repo.edit("MODEL_TYPE_TO_APPLY_LIGER_FN = {", BROKEN, MONKEY_PATCH).commit()
    head = repo.edit("wide.pow(2)", "wide.square()", FORWARD).commit()
    _, result = repo.run("bench", "--base", base)
    assert (result["verdict"], [each["kernel"] for each in result["kernels"]][:2]) == ("fine", ["llama", "mistral"])
    repo.edit("llama(gain, model)", "llama(gain, model=model)", MONKEY_PATCH).commit()
    assert repo.run("bench", "--base", head)[1]["verdict"] == "could not judge"


def test_a_change_to_an_argument_that_no_trial_passes_is_not_judged(repo):
    signature = "def apply_liger_kernel_to_llama(gain: bool = True, model=None):\n"
    base = repo.edit(signature, WITH_A_FORWARD, MONKEY_PATCH).commit()
    repo.edit("images=images, ", "", MONKEY_PATCH).commit()
    _, result = repo.run("bench", "--base", base)
    assert result["verdict"] == "could not judge" and "concerns `images`" in result["message"].partition("\n")[0]


def test_a_check_watches_a_step_and_finds_the_commit_that_costs_it_memory(repo):
    words = ["check", "--state", repo.folder.parent / "state.json", "--step", "llama"]
    assert repo.run(*words)[0] == 0
    culprit = repo.edit("    wide =", "    self.kept = torch.zeros(2**19)\n    wide =", FORWARD).commit()
    repo.edit("# Each program", "# Every program", GAIN).commit()
    status, result = repo.run(*words)
    assert (status, [(each["kernel"], each["culprit"]) for each in result["regressions"]]) == (
        1,
        [("step_llama", culprit)],
    )
