"""Which models a change is judged by, and how closely."""

import pytest

from liger_perf_workflows.liger.name_graph import Package
from liger_perf_workflows.liger.paths import MODEL_FORWARDS, MONKEY_PATCH, Texts
from liger_perf_workflows.regressions.bench.forwards import changed_names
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
    if images is not None:
        images = images.half()
    hidden = self.model(images=images, cache=False)
    if skip is None:
        skip = self.training
    return Output(loss=hidden if skip else self.head(hidden, labels), maps=hidden.maps)
"""


def scope(*commits):
    return Scope(*(Package.of(Texts(each)) for each in commits), Span(commits=["a", "b"]), [])


@pytest.mark.parametrize(
    ("old", "new", "is_edited"), [("'a':", "'alias': patch_a, 'a':", False), ("'a':", "'z':", True)]
)
def test_the_maps_readers_are_edited_unless_it_only_gains_a_type(old, new, is_edited):
    places = scope(FILES, FILES | {MONKEY_PATCH: FILES[MONKEY_PATCH].replace(old, new)}).places
    assert any(each.owner == "patch_vision" for each in places) == is_edited


@pytest.mark.parametrize(("old", "new", "ways"), [("", "", set()), ("skip is None", "not skip", {"skip"})])
def test_a_copied_forward_has_to_go_both_ways_only_where_it_differs(old, new, ways):
    base = FILES | {f"{FOLDER}/old.py": FORWARD}
    places = scope(base, base | {f"{FOLDER}/new.py": FORWARD.replace(old, new)}).places
    assert {each.condition for each in places} == {"", *ways}


@pytest.mark.parametrize(
    ("edited", "in_full", "timed"),
    [("e", "e", "e"), (["loss"], "abc", "abc"), ("abcde", "abcde", "abc"), (["loss", "e"], "eab", "eab")],
)
def test_a_model_gets_every_trial_for_a_change_of_its_own(edited, in_full, timed):
    head = FILES | {path: FILES[path].replace("1", "2") for path in (f"{FOLDER}/{each}.py" for each in edited)}
    models = changed_models(scope(FILES, head))
    assert "".join(each.model_type for each in models if each.in_full) == in_full
    assert "".join(each.model_type for each in models if each.is_timed) == timed
    assert (models[-1].model_type, models[-1].owned) == ("vision", set())


@pytest.mark.parametrize(
    ("old", "new", "arguments"),
    [
        ("images=images, ", "", ["images"]),
        ("images=images", "images=None", ["images"]),
        ("maps=hidden.maps", "maps=None", ["maps"]),
        ("if skip is None", "if not skip", []),
        ("cache=False", "cache=True", []),
        ("self.training", "self.is_training", []),
    ],
)
def test_an_argument_or_an_output_counts_where_its_own_use_changes(old, new, arguments):
    assert changed_names(FORWARD, FORWARD.replace(old, new), "forward") == arguments
