from textwrap import dedent

import pytest

from fixtures.made_up import FILE
from liger_perf_workflows.liger.name_graph import Package
from liger_perf_workflows.patch import FileChange, Patch
from liger_perf_workflows.request import Pass
from liger_perf_workflows.source.one_pass import with_original

BACKEND = "src/liger_kernel/ops/backends/triton/gain.py"
ORIGINAL = dedent('''\
    """An op."""

    import math

    from liger_kernel.ops.backends.triton.gain import gradient

    STEP = 2


    def settings(n):
        return n


    # Rounds down.
    def there(x):
        return math.floor(settings(x))


    def back(dy):
        return gradient(settings(dy) * STEP)


    class Gain(Function):
        @staticmethod
        def forward(x):
            return there(x)

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.saved = output

        @staticmethod
        def backward(ctx, dy):
            return back(dy)
    ''')
PACKAGE = Package({FILE: ORIGINAL, BACKEND: "def gradient(dy):\n    return dy\n"})
FORWARD = {
    "a body": [("floor", "ceil")],
    "a method": [("return there(x)", "return there(x + 1)")],
    "what it saves": [("ctx.saved = output", "ctx.saved = inputs")],
    "a new helper": [("# Rounds", "def new(x):\n    return x\n\n\n# Rounds"), ("(settings(x))", "(new(x))")],
    "a lost import": [("import math\n", "import cmath\n"), ("math.floor", "cmath.sqrt")],
    "a new name": [("# Rounds down.\ndef there", "def hither"), ("return there", "return hither")],
}
BACKWARD = {
    "a body": [("* STEP", "/ STEP")],
    "a method": [("return back(dy)", "return -back(dy)")],
    "a constant": [("STEP = 2", "STEP = 4")],
    "a lost constant": [("\nSTEP = 2\n", ""), (" * STEP", "")],
    "another file": [("    return dy", "    return -dy")],
}


def edited(*edits):
    files = {}
    for path, before in PACKAGE.by_path.items():
        after = before
        for old, new in edits:
            after = after.replace(old, new)
        files |= {path: FileChange(before=before, after=after)} if after != before else {}
    return Patch(files=files)


@pytest.mark.parametrize("backward", BACKWARD)
@pytest.mark.parametrize("forward", FORWARD)
def test_taking_one_pass_out_leaves_the_very_diff_of_the_other(forward, backward):
    both = edited(*FORWARD[forward], *BACKWARD[backward])
    assert with_original(Pass.BACKWARD, both, PACKAGE, [FILE]) == edited(*FORWARD[forward])
    assert with_original(Pass.FORWARD, both, PACKAGE, [FILE]) == edited(*BACKWARD[backward])


@pytest.mark.parametrize(
    "edits",
    [
        FORWARD["a body"],
        BACKWARD["a body"],
        [*FORWARD["a body"], *BACKWARD["a body"], ("return n", "return n + 1")],
        [*FORWARD["a body"], *BACKWARD["a body"], ("STEP = 2", "STEP = 2\nprint(STEP)")],
        [*FORWARD["a body"], *BACKWARD["a body"], ("(Function):\n", "(Function):\n    size = 3\n")],
        [*FORWARD["a body"], *BACKWARD["a body"], ("class Gain", "class Other")],
    ],
)
@pytest.mark.parametrize("which", [Pass.FORWARD, Pass.BACKWARD])
def test_there_is_nothing_to_take_out_of_one_pass_or_of_code_that_both_run(edits, which):
    assert with_original(which, edited(*edits), PACKAGE, [FILE]) is None


def test_a_docstring_that_may_describe_the_lost_pass_goes_with_it():
    words = [("An op.", "An op that divides."), ("(Function):\n", '(Function):\n    """It divides."""\n')]
    both = edited(*FORWARD["a body"], *BACKWARD["a body"], *words)
    assert with_original(Pass.BACKWARD, both, PACKAGE, [FILE]) == edited(*FORWARD["a body"])
