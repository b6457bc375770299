import re
import shlex

import pytest

from liger_perf_workflows.options.parsing import parse_request
from liger_perf_workflows.record import Refusal


def fields(words):
    return parse_request("geglu", shlex.split(words)).model_dump(mode="json", exclude_defaults=True)


@pytest.mark.parametrize(
    "words", ["goal=speed", "--goal speed", "--goal=Speed", "optimization_goal=speed", "--optimization-goal speed,"]
)
def test_each_spelling_means_the_same(words):
    assert fields(words) == {"kernel": "geglu", "goal": "speed"}


@pytest.mark.parametrize(
    "words",
    ["auto", "--auto", "autonomy=autonomous", "autonomously.", "Just optimize it!", "'run without asking me'"],
)
def test_autonomy(words):
    assert fields(f"{words} variants=2") == {"kernel": "geglu", "autonomous": True, "max_variants": 2}


def test_auto_as_a_gpu_is_not_autonomy():
    assert fields("--gpu auto") == fields("autonomy=interactive") == {"kernel": "geglu"}


def test_none_takes_back_a_repositorys_default():
    defaults = {"target": "under 1ms", "rows": "64", "dtype": "fp16", "model": "llama_3_8b"}
    request = parse_request("geglu", ["target=none", "rows=None", "--model", "none"], defaults)
    assert (request.target, request.shape, request.model) == (None, {"dtype": "float16"}, None)


def test_a_regime():
    assert fields("model=qwen2.5_7b --hidden-size 32768 rows=2048 num_groups=32 dtype=torch.BF16") == {
        "kernel": "geglu",
        "model": "qwen2.5_7b",
        "shape": {"hidden_size": 32768, "rows": 2048, "num_groups": 32, "dtype": "bfloat16"},
    }


@pytest.mark.parametrize(
    ("words", "sizes"),
    [
        ("hidden_size=1024,4096", [1024, 4096]),
        ("hidden_size=4096, 1024, auto", [1024, 4096]),
        ("hidden_size: [1024, 4096].", [1024, 4096]),
        ("--hidden-size 256, 512", [256, 512]),
        ("hidden_size=4,096, 14,336", [4096, 14336]),
        ("hidden_size=32,768", 32768),
        ("hidden_size=1,024", 1024),
        ("hidden_size=1024,1024", 1024),
        ("vocab_size=128,256", 128256),
    ],
)
def test_several_sizes(words, sizes):
    assert list(fields(words)["shape"].values()) == [sizes]


@pytest.mark.parametrize(
    ("words", "target"),
    [
        ("target='full under 90 \u00b5s'", {"pass": "full", "below": 90, "unit": "us"}),
        ("target='under .5s' scope=backward", {"pass": "backward", "below": 0.5, "unit": "s"}),
        (
            "--target-metric 'peak memory below 2GB at rows=8, dtype=fp16'",
            {"pass": "full", "below": 2, "unit": "GB", "shape": {"rows": 8, "dtype": "float16"}},
        ),
    ],
)
def test_targets(words, target):
    assert fields(words)["target"] == target


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("hiden=4", "`hiden` isn't an option."),
        ("target=forward under 0.3ms", "Put a target of several words in quotes"),
        ("please", "The options are goal, scope"),
        ("''", "an empty word isn't an option"),
        ("goal=sped", "Did you mean `speed`?"),
        ("gpu=H100", "Did you mean `gpu=hopper`?"),
        ("gpu=a100-80gb", "Did you mean `gpu=ampere`?"),
        ("goal", "`goal` needs a value"),
        ("--goal --auto", "`goal` needs a value"),
        ("goal=speed goal=memory", "`goal` is given twice"),
        ("rows=8 rows=16", "For both, write `rows=A, B`."),
        ("width=256,512", "Write `width=256512` or `width=256, 512`."),
        ("rows=1,128", "Write `rows=1128` or `rows=1, 128`."),
        ("width=1024,,4096", "`width` can't be `1024,,4096`"),
        ("width=40,96,0", "`width` can't be"),
        ("rows=1,2,3 width=1,2,3", "These sizes make 9 combinations"),
        ("dtype=bf16,fp32", "it takes bfloat16"),
        ("variants=0", "from 1 to 64"),
        ("rows=-1", "`rows` can't be `-1`"),
        ("rows=99999999999", "from 1 to 16777216"),
        ("dtype=int8", "it takes bfloat16"),
        ("model=../x", "isn't a model's name"),
        ("target=fast", "isn't understood"),
        ("target='forward under 0ms'", "above zero"),
        ("target='forward under 3 hours'", "not `hours`"),
        ("target='memory under 3ms'", "can't be given in ms"),
        ("target='forward under 3ms at row=4'", "Did you mean `rows`?"),
    ],
)
def test_an_option_that_is_not_understood_is_refused(words, cause):
    with pytest.raises(Refusal, match=re.escape(cause)):
        fields(words)
