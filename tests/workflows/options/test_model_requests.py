import json
import shlex

import pytest

from liger_perf_runners.child.models.configs import config_of
from liger_perf_workflows.options.model_requests import parse_step, parse_tune
from liger_perf_workflows.record import Refusal


@pytest.mark.parametrize(
    ("words", "fields"),
    [
        ("qwen2.5_7b", {"model": "qwen2.5_7b", "subject": "qwen2_5_7b", "batch_size": 4}),
        ("https://huggingface.co/Qwen/Qwen3-0.6B/tree/main", {"model": "Qwen/Qwen3-0.6B", "subject": "qwen3_0_6b"}),
        ("`llama`, seq_len = 4,096 --batch-size 2", {"model": "llama", "seq_len": 4096, "batch_size": 2}),
        (
            "model=llama checkpointing compile=yes dtype=fp16",
            {"checkpointing": True, "compile": True, "dtype": "float16"},
        ),
        ("llama --checkpointing off compile on", {"checkpointing": False, "compile": True}),
        ("llama --compile --batch-size 2", {"compile": True, "batch_size": 2}),
        ("models/tiny/config.json gpu=hopper", {"subject": "tiny", "gpu": "hopper"}),
        ("llama variants=3 memory=+4% auto", {"max_variants": 3, "extra_memory": 4, "autonomous": True}),
    ],
)
def test_a_model_and_its_options_are_read_as_people_type_them(words, fields):
    request = parse_tune(shlex.split(words), {"goal": "memory", "hidden_size": "64"})
    assert {name: getattr(request, name) for name in fields} == fields


@pytest.mark.parametrize(
    ("words", "answer"),
    [
        ("", "needs a model first"),
        ("seq_len=8", "needs a model first"),
        ("llama batchsize=2", "Did you mean `batch_size`"),
        ("llama checkpoint=on", "Did you mean `checkpointing`"),
        ("llama variants=2", "`step` has no option `variants`"),
        ("llama hidden_size=64", "`step` has no option `hidden_size`"),
        ("llama num_layers=0", "from 1 to 1024"),
        ("llama seq_len=1", "next token"),
        ("$(reboot)", "is no model's name"),
    ],
)
def test_bad_words_get_their_cause(words, answer):
    with pytest.raises(Refusal, match=answer):
        parse_step(words.split(), {})


@pytest.mark.parametrize(
    ("text", "answer"), [("{'a': 1}", "not JSON"), ("[]", "no `model_type`"), ("[" * 10**5, "JSON")]
)
def test_a_file_that_is_no_config_is_refused(text, answer):
    with pytest.raises(Refusal, match=answer):
        parse_step(["config.json"], {}).with_text(text)


@pytest.mark.parametrize("typed", ["Infinity", "1e999", '{"__float__": "Infinity"}'])
def test_infinity_in_a_config_is_kept_as_strict_json_that_transformers_reads(typed):
    request = parse_step(["config.json"], {}).with_text(f'{{"model_type": "llama", "limits": [0.0, {typed}]}}')
    assert config_of(json.loads(json.dumps(request.config, allow_nan=False))).limits == [0, float("inf")]
