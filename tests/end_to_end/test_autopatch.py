"""`autopatch` as a dry run on real Liger and transformers."""

import json
import os
import re
from types import SimpleNamespace

import pytest
import torch

from fixtures.made_up_steps import MadeUpStepLab
from liger_perf_bot.stand_in import State
from liger_perf_runners.lab.local import open_lab
from liger_perf_workflows.autopatch.contribution import CONVERGENCE, EDITED, INSTANCE_TESTS, Contribution
from liger_perf_workflows.autopatch.records import Findings, Profile, Validation, Written
from liger_perf_workflows.autopatch.reports import pull_request
from liger_perf_workflows.autopatch.trials import Trials
from liger_perf_workflows.cases.model import Trial, Use
from liger_perf_workflows.lab.model_experiments import InspectModel
from liger_perf_workflows.options.model_requests import parse_step
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.request import Device
from liger_perf_workflows.training.setup import tiny_training, training_for
from liger_perf_workflows.training.steps import measure_step
from liger_perf_workflows.training.validation import Validator
from tests.runners.command_line import in_this_process

_FUSED_CALL = "            shift_labels=shift_labels,\n"
# Faults that Liger's own patches have had: the old text, the new, and a trial that shows each.
SHIPPED_BUGS = {
    "no offset": ("1.0, ", "0.0, ", Trial()),
    "a shared gradient overwritten": ('"gemma", False', '"gemma", True', Trial()),
    "an attribute that instances lack": ("self.eps", "self.missing_eps", Trial()),
    "the wrong module": ("patches.mlp_forward", "patches.rms_norm_forward", Trial(by_class=True)),
    "keyword arguments dropped": (
        "use_cache=use_cache,\n        **kwargs,",
        "use_cache=use_cache,",
        Trial(use=Use.MORE_ARGUMENTS),
    ),
    "accumulation mis-scaled": (
        _FUSED_CALL,
        f'{_FUSED_CALL}bias=kwargs.pop("num_items_in_batch", None) and None,',
        Trial(use=Use.ACCUMULATION),
    ),
    "shift_labels ignored": (_FUSED_CALL, "shift_labels=None,", Trial(use=Use.SHIFTED_LABELS)),
    "adapters passed by": ("self.up_proj(x)", "x @ self.up_proj.weight.T", Trial(use=Use.ADAPTERS)),
    "a crash behind a flag": (
        "reshape(-1, vocab_size)",
        "reshape(vocab)",
        Trial(flags={"cross_entropy": True, "fused_linear_cross_entropy": False}),
    ),
    "a head that is trained alone gets nothing": (
        "hidden_states.requires_grad or",
        "True or",
        Trial(use=Use.HEAD_ALONE),
    ),
    "a hook passed by": ("head._forward_hooks or", "", Trial(use=Use.HOOK_ON_THE_HEAD)),
    "the user's loss passed by": ("model.loss_function is not ForCausalLMLoss:", "False:", Trial(use=Use.OWN_LOSS)),
    "a subclass's loss passed by": (
        "model.loss_function is not ForCausalLMLoss:",
        'hasattr(model, "_loss_function"):',
        Trial(use=Use.LOSS_OF_A_SUBCLASS),
    ),
    "the user's loss overwritten": (
        " and module.loss_function is ForCausalLMLoss",
        "",
        Trial(use=Use.EARLIER_LOSS, flags={"cross_entropy": True, "fused_linear_cross_entropy": False}),
    ),
    "the logits lose their place": (' or name == "logits"', "", Trial(use=Use.TUPLES)),
    "no softcap": ("final_logit_softcapping=self.config.final_logit_softcapping,", "", Trial()),
}


@pytest.fixture(scope="module")
def lab(liger, shared_cache):
    with pytest.MonkeyPatch.context() as environment:
        environment.setenv("LIGER_PERF_CACHE", shared_cache)
        with open_lab(liger, "test", Device.CPU) as opened:
            yield opened


def inspected(lab, model_type):
    return lab.run(InspectModel(training=tiny_training(lab, model_type)))


def changed(patch, old, new):
    files = {
        path: its.model_copy(update={"after": new.join(its.after.rsplit(old, 1))})
        for path, its in patch.files.items()
        if path.startswith("src/") and old in its.after and (its.before is None or old not in its.before)
    }
    assert files, old
    return Patch(files=patch.files | files)


def test_a_comment_becomes_a_models_support(start, liger):
    thread = start(liger).thread().comment("/liger-perf autopatch cohere2")
    profile = thread.wait_for_checkpoint()
    assert "`* self.logit_scale`" in profile.text and "pairs `::2`" in profile.text
    profile.react("+1")
    thread.wait_for_checkpoint().react("+1")
    assert thread.wait_for_end().state is State.DONE, thread.transcript()
    (pull,) = thread.pull_requests
    assert set(pull.changed_files) == {*EDITED, "src/liger_kernel/transformers/model/cohere2.py"}


def test_each_bug_that_has_shipped_fails_a_trial(lab):
    # It has an offset, a softcap, and norms whose results are added to the residual.
    found = inspected(lab, "gemma2")
    with_another_name = found.model.model_copy(update={"model_type": "hidden"})
    (norm,) = (each.replacement.settings for each in found.parts if each.replacement.flag == "rms_norm")
    assert (norm["offset"], norm["casting_mode"], norm["in_place"]) == ("1.0", "gemma", "False")
    assert any("type(self)._norm is not Gemma2RMSNorm._norm" in each.replacement.source for each in found.parts)
    # Ours is defined later, and so hides Liger's own.
    patch = Contribution(found.model_copy(update={"model": with_another_name}), found.parts, lab).patch()
    patch = changed(lab.restyle(patch), '"hidden": apply_liger_kernel_to_hidden,', "")
    patch = changed(patch, "def apply_liger_kernel_to_hidden(", "def apply_liger_kernel_to_gemma2(")
    validator = Validator(lab, tiny_training(lab, "gemma2"))
    assert not any(each.fault for each in validator.results([its[2] for its in SHIPPED_BUGS.values()], patch))
    passing = [
        name
        for name, (old, new, trial) in SHIPPED_BUGS.items()
        if not validator.results([trial], changed(patch, old, new))[0].fault
    ]
    assert passing == []


def test_a_patch_that_does_nothing_or_reaches_other_models_fails(lab):
    found = inspected(lab, "gpt2")
    # Its two losses are parts of one class, and a reviewer may leave out either.
    assert (
        len({each.change.key for each in found.parts}) == len(found.parts) > len({each.title for each in found.parts})
    )
    patch = lab.restyle(Contribution(found, found.parts, lab).patch())
    idle = changed(
        patch,
        "_patch_forward(modeling_gpt2.GPT2LMHeadModel, patches.lce_forward, model)",
        "__import__('torch').nn.Bilinear.forward = patches.lce_forward",
    )
    faults = " ".join(Trials(lab, found.model).validate(found.parts, idle)[0].faults)
    assert (
        "`fused_linear_cross_entropy` never runs" in faults and "`Bilinear.forward`, which other models use" in faults
    )


def test_a_forward_that_the_checkout_has_is_reused_and_no_test_is_written_that_turns_all_off(lab):
    first, second = (inspected(lab, each) for each in ("cohere2", "cohere"))
    with lab.with_patch(lab.restyle(Contribution(first, first.parts, lab).patch())) as patched:
        assert Contribution(second, second.parts, patched).forward_from.endswith(".cohere2")
    losses = [each for each in first.parts if "cross_entropy" in each.replacement.flag]
    assert [len(Contribution(first, its, lab).convergence_files) for its in (first.parts, losses, losses[:1])] == [
        4,
        2,
        0,
    ]


def test_a_tuple_that_the_capture_of_outputs_makes_keeps_the_logits_place(lab):
    found = inspected(lab, "xglm")
    patch = lab.restyle(Contribution(found, found.parts, lab).patch())
    (result,) = Validator(lab, tiny_training(lab, "xglm")).results([Trial(use=Use.TUPLES)], patch)
    assert (result.fault, "fused_linear_cross_entropy" in result.calls) == ("", True)


def test_experts_lose_no_digits_in_fp32_and_converge_without_routing(lab, monkeypatch):
    found = inspected(lab, "olmoe")
    files = Contribution(found, found.parts, lab).patch().files
    assert all(
        re.search(r"OlmoeConfig\(.*num_experts=2, num_experts_per_tok=2,", files[its].after) for its in CONVERGENCE
    )
    (experts,) = (each.replacement for each in found.parts if each.replacement.name == "experts_forward")
    assert "hidden_states.dtype != self.gate_up_proj.dtype or _rounds_to_tf32(hidden_states)" in experts.source
    assert 'monkeypatch.setenv("TRITON_F32_DEFAULT", "ieee")' in files[INSTANCE_TESTS].after
    exec(experts.helpers[1], names := {"os": os, "torch": torch})
    rounds = lambda dtype: names["_rounds_to_tf32"](SimpleNamespace(is_cuda=True, dtype=dtype))  # noqa: E731
    assert rounds(torch.float32) and not rounds(torch.bfloat16)
    monkeypatch.setattr(torch.backends.cuda, "matmul", SimpleNamespace(fp32_precision="tf32"))
    assert not rounds(torch.float32)


def test_a_norms_result_that_a_setting_has_the_model_write_into_is_copied(lab):
    found = inspected(lab, "olmoe")
    settings = found.model.other_settings[Use.OTHER_SETTINGS]
    assert "clip_qkv" in settings
    patch = lab.restyle(Contribution(found, found.parts, lab).patch())
    validator, trials = Validator(lab, tiny_training(lab, "olmoe")), [Trial(use=Use.OTHER_SETTINGS, settings=settings)]
    assert not validator.results(trials, patch)[0].fault
    assert "inplace" in validator.results(trials, changed(patch, ".clone()", ""))[0].fault


@pytest.mark.parametrize(
    ("seconds", "peak", "is_named", "is_draft"),
    [(0.25, 30, True, True), (0.25, 20, True, False), (0.1, 30, False, False)],
)
def test_a_step_that_the_patch_slows_names_the_op(lab, seconds, peak, is_named, is_draft):
    timer, request = MadeUpStepLab(liger={"seconds": seconds, "peak": peak}), parse_step(["llama"], {})
    step = measure_step(timer, training_for(timer, request), request.words, lambda doing: None)
    profile = Profile(commit="", machine=step.machine, found=inspected(lab, "gpt2"))
    findings = Findings(trials=1, dtypes=["float32"], faults=[])
    result = Validation(machine=step.machine, patch=Patch(files={}), findings=findings, step=step)
    pull = pull_request(profile, Written(patch=result.patch, parts=profile.found.parts), result)
    assert ("`gain` takes the most" in pull.body, pull.draft) == (is_named, is_draft)


def test_a_tiny_copy_has_a_layer_that_only_a_period_calls_for(lab):
    assert tiny_training(lab, "jamba").model.layers == 5


@pytest.mark.parametrize(
    ("model_type", "part", "cause"),
    [("got_ocr2", "Qwen2RMSNorm", "belongs to `qwen2`"), ("minimax_m3_vl_text", "apply_rotary_pos_emb", "Indexer")],
)
def test_what_other_models_or_layers_that_never_ran_use_is_left_alone(lab, model_type, part, cause):
    found = inspected(lab, model_type)
    assert part not in [each.title for each in found.parts]
    assert cause in {each.title: each.reason for each in found.gaps}[part]


@pytest.mark.parametrize(
    ("model", "cause"), [("cohere22", "`cohere2`"), ("vit", "not a causal language model"), ("emu3", "another type")]
)
def test_what_is_no_causal_model_is_told_so(liger, cache, tmp_path, model, cause):
    done = in_this_process(
        "autopatch", model, "--repo", liger, "--device", "cpu", "--json", "--workspace", tmp_path / "job"
    )
    assert (done.returncode, cause in json.loads(done.stdout)["error"]) == (2, True)
