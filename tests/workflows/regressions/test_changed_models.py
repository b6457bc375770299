"""Which models a change is judged by, and how closely."""

import pytest

from liger_perf_workflows.liger.name_graph import Package
from liger_perf_workflows.liger.paths import MODEL_FORWARDS, MONKEY_PATCH, Texts
from liger_perf_workflows.regressions.bench.forward_arguments import changed_arguments
from liger_perf_workflows.regressions.bench.models import changed_models
from liger_perf_workflows.regressions.bench.scope import Scope
from liger_perf_workflows.regressions.requests import Span

TEXT_MODELS = "abcde"
FOLDER, MODULE = MODEL_FORWARDS.rstrip("/"), "liger_kernel.transformers.model"
PATCHES = [
    *(f"from {MODULE}.{each} import forward_{each}\ndef patch_{each}(): return forward_{each}" for each in TEXT_MODELS),
    "def patch_vision(text_type): return MODEL_TYPE_TO_APPLY_LIGER_FN[text_type]()",
    f"MODEL_TYPE_TO_APPLY_LIGER_FN = {{{', '.join(f'{e!r}: patch_{e}' for e in ['vision', *TEXT_MODELS])}}}",
]
FILES = {MONKEY_PATCH: "\n".join(PATCHES), f"{FOLDER}/loss.py": "def loss(): return 1"} | {
    f"{FOLDER}/{each}.py": f"from {MODULE}.loss import loss\ndef forward_{each}(): return loss() * 1"
    for each in TEXT_MODELS
}
FORWARD = """def forward(self, images=None, labels=None, skip=None):
    hidden = self.model(images=images, cache=False)
    if skip is None:
        skip = self.training
    return hidden if skip else self.head(hidden, labels)
"""


@pytest.mark.parametrize(
    ("edited", "in_full", "timed"),
    [("e", "e", "e"), (["loss"], "abc", "abc"), ("abcde", "abcde", "abc"), (["loss", "e"], "eab", "eab")],
)
def test_a_model_gets_every_trial_for_a_change_of_its_own(edited, in_full, timed):
    head = FILES | {path: FILES[path].replace("1", "2") for path in (f"{FOLDER}/{each}.py" for each in edited)}
    models = changed_models(Scope(*(Package.of(Texts(each)) for each in (FILES, head)), Span(commits=["a", "b"]), []))
    assert "".join(each.model_type for each in models if each.in_full) == in_full
    assert "".join(each.model_type for each in models if each.is_timed) == timed
    assert (models[-1].model_type, models[-1].owned) == ("vision", set())


@pytest.mark.parametrize(
    ("old", "new", "arguments"),
    [
        ("images=images, ", "", ["images"]),
        ("images=images", "images=None", ["images"]),
        ("if skip is None", "if not skip", ["skip"]),
        ("cache=False", "cache=True", []),
        ("self.training", "self.is_training", []),
    ],
)
def test_an_argument_counts_where_what_reads_it_changes(old, new, arguments):
    assert changed_arguments(FORWARD, FORWARD.replace(old, new), "forward") == arguments
