import json
import subprocess

import pytest

from fixtures import TOY
from liger_perf_workflows.liger.paths import Folder, kernel_file
from liger_perf_workflows.proposers.rewrites.catalog import rewrites
from liger_perf_workflows.source.op_files import Project
from tests.runners.command_line import in_this_process


def candidates(toy, kernel, *words):
    return in_this_process("candidates", kernel, "--repo", toy, *words)


def test_each_diff_applies_and_the_checkout_is_left_alone(toy):
    result = candidates(toy, "gain", "--json")
    found = json.loads(result.stdout)
    assert result.returncode == 0
    assert {"column-tiles", "rows-in-flight"} <= {each["rule"] for each in found}
    for each in found:
        assert set(each) == {"rule", "diff"}
        subprocess.run(["git", "apply", "--check", "-"], input=each["diff"].encode(), cwd=toy, check=True)
    assert (toy / kernel_file("gain")).read_bytes() == (TOY / kernel_file("gain")).read_bytes()


def test_a_rewrite_that_the_judge_would_refuse_is_left_out_with_the_reason(toy):
    (toy / "setup.py").write_text('NEEDS = ["triton>=2.3.1"]\n')
    # `maxnreg` is of Triton 3.0, so a file that has it may use the rest of that release.
    assert "rows-in-flight" in candidates(toy, "gain", "--json").stdout
    (file := toy / kernel_file("gain")).write_text(file.read_text().replace(", maxnreg=24", ""))
    result = candidates(toy, "gain", "--json")
    rules = {each["rule"] for each in json.loads(result.stdout)}
    assert "column-tiles" in rules and "rows-in-flight" not in rules
    assert "it uses `range` of triton 3.0, but the checkout declares triton>=2.3.1" in result.stderr


def test_a_file_with_no_kernel_has_no_candidates(toy):
    (toy / kernel_file("plain")).write_text("def add(a, b):\n    return a + b\n")
    assert json.loads(candidates(toy, "plain", "--json").stdout) == []


@pytest.mark.parametrize(("kernel", "complaint"), [("gian", "Did you mean `gain`?"), ("broken", "can't be read")])
def test_a_kernel_that_cannot_be_read_is_refused(toy, kernel, complaint):
    (toy / kernel_file("broken")).write_text("def (:\n")
    result = candidates(toy, kernel, "--json")
    assert result.returncode == 2
    assert complaint in json.loads(result.stdout)["error"]


@pytest.mark.parametrize(
    ("kernel", "rules"),
    [
        ("fused_add_rms_norm", {"two-passes", "rows-in-flight"}),
        ("geglu", {"column-tiles"}),
        ("group_norm", {"native-atomics", "needless-fills"}),
        ("jsd", {"summed-buffer", "needless-copy"}),
        ("rms_norm", {"live-ranges", "rows-in-flight"}),
    ],
)
def test_the_rules_find_their_patterns_in_liger(liger, kernel, rules):
    assert rules <= {rule.name for rule, _ in rewrites(Project.of(kernel, Folder(liger)))}
