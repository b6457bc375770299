"""Through git, the sandbox and Triton's interpreter. A dry run counts memory, so that is what regresses here."""

import pytest

pytestmark = pytest.mark.usefixtures("few_cases")

SMALL = "rows=8"
SAVE = "        ctx.save_for_backward(x, w)\n"
WASTE = "        ctx.spare = torch.empty_like(x)\n"


def test_a_wrong_helper_in_a_new_package_makes_the_kernel_wrong_and_a_renamed_argument_does_not(repo):
    repo.write("src/liger_kernel/sums/__init__.py", "from .columns import total\n")
    repo.write("src/liger_kernel/sums/columns.py", "def total(parts):\n    return parts[:1].sum(0)\n")
    repo.edit("import torch\n", "import torch\nfrom liger_kernel.sums import total as summed\n")
    repo.edit("partial_dw.sum(0)", "summed(partial_dw)")
    repo.edit("def forward(ctx, x, w):\n", "def forward(ctx, rows, w, scale=1):\n        x = rows\n").commit()
    status, result = repo.run("bench", "--base", repo.first, "--no-tests")
    assert (status, result["verdict"]) == (1, "wrong")
    assert "the gradient of `w` is off" in result["message"]
    assert repo.git("status", "--porcelain") == ""


@pytest.mark.parametrize(
    "error, verdict, said",
    [
        ("3e-7 * later", "less exact", "`w` differs from run to run"),
        ("0.01 * later", "wrong", "`w` differs from run to run"),
        ("2e-6 * (n_rows > 40)", "less exact", "`w` is off by 2."),
        ("3e-7 * later + 1e-5 * (n_rows == 1)", "wrong", "`w` is off by 1.0e-05"),
    ],
)
def test_what_the_order_of_a_sum_explains_is_less_exact_and_anything_more_is_wrong(repo, error, verdict, said):
    # `later` stands in for atomics, whose order the interpreter never varies.
    repo.edit("import torch\n", "import itertools\nimport torch\nCALLS = itertools.count()\n")
    repo.edit("        return dx,", "        later = next(CALLS) > 1\n        return dx,")
    repo.edit("partial_dw.sum(0)", f"(partial_dw.sum(0) * (1 + {error}))").commit()
    status, result = repo.run("bench", "--base", repo.first, "--no-tests")
    assert (status, result["verdict"]) == (1, verdict)
    assert said in result["message"].partition("\n")[0]


def test_a_result_that_is_no_sum_is_wrong_if_it_wavers_at_all(repo):
    repo.edit("import torch\n", "import itertools\nimport torch\nCALLS = itertools.count()\n")
    repo.edit("return dx,", "return dx * (1 + 2e-7 * (next(CALLS) > 1)),").commit()
    _, result = repo.run("bench", "--base", repo.first, "--no-tests")
    assert result["verdict"] == "wrong"
    assert "`x` differs from run to run" in result["message"]


def test_a_head_is_judged_against_its_merge_base_for_results_memory_and_tests(repo):
    repo.git("checkout", "-qb", "feature")
    head = repo.edit(SAVE, SAVE + WASTE).commit()
    repo.git("checkout", "-q", "main")
    repo.edit("values * tl.load", "2 * values * tl.load").commit()
    status, result = repo.run("bench", "--base", "main", "--head", "feature")
    (kernel,) = result["kernels"]
    assert (status, result["base"], result["head"]) == (1, repo.first, head)
    assert kernel["verification"]["verdict"] == "right"
    assert kernel["gate"]["passed"] == 2
    found = {(cell["metric"], cell["finding"]) for cell in kernel["cells"]}
    assert found == {("peak memory", "worse"), ("memory kept for backward", "worse")}
    assert result["message"].startswith("**More memory:** `gain` memory kept for backward is 100% higher")
    assert "| `gain` | more memory |" in result["message"]
    assert "nothing was timed" in result["message"]


def test_bisection_skips_a_commit_that_does_not_run(repo):
    good = repo.write("README.md", "A toy.\n").commit()
    broken = repo.edit("import torch\n", "import torch, no_such_module\n").commit()
    repo.edit("import torch, no_such_module\n", "import torch\n").commit()
    culprit = repo.edit(SAVE, SAVE + WASTE).commit()
    status, result = repo.run("bisect", "gain", f"good={good}~1", "bad=HEAD", SMALL)
    assert (status, result["culprit"]) == (0, culprit)
    skipped = {step["commit"]: step["skipped_because"] for step in result["bisection"]["steps"] if not step["cell"]}
    assert list(skipped) == [broken]
    assert "no_such_module" in skipped[broken]


def test_a_check_keeps_its_state_in_a_file(repo, tmp_path):
    state = tmp_path / "state.json"
    assert repo.run("check", "--state", state)[0] == 0
    repo.edit("# Each program", "# Every program").commit()
    assert repo.run("check", "--state", state)[1]["message"].startswith("**Skipped:**")
    assert repo.git("rev-parse", "HEAD") in state.read_text()


BACKEND = """
from liger_kernel.ops.gain import GainFunction as Triton

class GainFunction:
    forward = apply = staticmethod(lambda x, w: {})
"""


@pytest.mark.parametrize(
    "cutile, cutedsl, right, remark",
    [
        ("x * w", "Triton.apply(x, w)", ["liger", "cutile"], "falls back to Liger's Triton kernel `_gain_forward`"),
        (None, "x * w.detach() + 0 * w", ["liger"], "Wrong: its gradient 1"),
    ],
)
def test_compare_checks_each_backend_and_names_those_it_cannot_use(repo, cutile, cutedsl, right, remark):
    repo.write("src/liger_kernel/ops/cutile/ops/gain.py", BACKEND.format(cutile) if cutile else "import no_such_dsl")
    repo.write("src/liger_kernel/ops/cutedsl/ops/gain.py", BACKEND.format(cutedsl))
    status, result = repo.run("compare", "gain", "--sweep-mode", "token_length", SMALL)
    (size,) = result["sizes"]
    assert (status, size["right"], size["figures"], result["best"][0]["fastest"]) == (0, right, {}, None)
    assert remark in size["remarks"]["cutedsl"]
    assert ("no_such_dsl" in size["remarks"].get("cutile", "")) == (cutile is None)


def test_a_change_to_comments_uses_no_gpu(repo):
    repo.edit("# Each program", "# Every program").commit()
    status, result = repo.run("bench", "--base", repo.first)
    assert (status, result["kernels"], result["machine"]) == (0, [], None)


@pytest.mark.parametrize(
    "words, cause",
    [
        ("bench --base nowhere", "no commit `nowhere`"),
        ("bench --base=--output=x", "is not a ref"),
        ("bench --base HEAD:src", "no commit"),
        ("bench --base HEAD --head HEAD~1", "wrong way round"),
        ("bench gian --base HEAD~1", "Did you mean `gain`?"),
        ("bench --base HEAD~1 goal=speed", "no option `goal`"),
        ("bisect gain good=HEAD bad=HEAD~1", "must be an ancestor"),
        ("bisect gain good=HEAD bad=main", "the same commit"),
        ("bisect gain good=HEAD~1", "needs both ends"),
        ("bisect gain good=-x bad=HEAD", "is not a ref"),
        ("compare gain --sweep-mode sideways", "sideways"),
        ("compare gain sweep_mode=model_config model=llama", "leave `model` out"),
        ("check --state {repo}/pyproject.toml", "not the state of a check"),
        ("check --state {repo}/../new.json --accept gain", "no level to accept"),
    ],
)
def test_bad_input_is_named(repo, words, cause):
    repo.commit()
    status, result = repo.run(*words.format(repo=repo.folder).split())
    assert status == 2
    assert cause in result["error"]


def test_a_folder_that_is_no_repository_is_named(repo):
    (repo.folder / ".git").rename(repo.folder / "not-git")
    status, result = repo.run("bench", "--base", "main")
    assert status == 2
    assert "not the top of a git repository" in result["error"]
