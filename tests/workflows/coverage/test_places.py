"""Which places of an edit have to run, and that probes leave a source's behaviour as it was."""

import textwrap

import pytest

from liger_perf_workflows.coverage.places import places_of
from liger_perf_workflows.coverage.probes import RAN, WENT, forced, probed
from liger_perf_workflows.patch import FileChange, Patch

BEFORE = """\
LIMIT = 4

def op(n, flag):
    if n < 0:
        raise ValueError("negative")
    total = n + 1
    if flag:
        total *= 2
    return min(total, LIMIT)
"""


def patch(old, new):
    assert old in BEFORE
    return Patch(files={"k.py": FileChange(before=BEFORE, after=BEFORE.replace(old, new))})


def said(old, new):
    return [str(place).replace("`", "") for place in places_of(patch(old, new))]


@pytest.mark.parametrize(
    ("old", "new", "places"),
    [
        ("n + 1", "(n +\n        1)  # The same.", []),
        ('"negative"', '"below zero"', []),
        ("n + 1", "1 + n", ["runs k.py:6", "runs k.py:6 of the original, which the edit removes"]),
        ("        total *= 2\n", "        pass\n", ["runs k.py:8 of the original, which the edit removes"]),
        ("LIMIT = 4", "LIMIT = 5", ["runs k.py:9"]),
    ],
)
def test_the_statements_that_have_to_run(old, new, places):
    assert said(old, new) == places


@pytest.mark.parametrize(
    ("old", "new", "must_turn_twice"),
    [("size = 8", "size = 16", True), ("total += i", "total = i", True), ("total = 0", "total = 1", False)],
)
def test_a_loop_over_chunks_has_to_turn_twice_if_the_edit_bears_on_it(old, new, must_turn_twice):
    source = "def op(n):\n size = 8\n total = 0\n turns = n // size\n for i in range(turns):\n  total += i\n"
    places = places_of(Patch(files={"k.py": FileChange(before=source, after=source.replace(old, new))}))
    assert [each.line for each in places if each.is_a_second_turn] == ["k.py:5"] * must_turn_twice


def test_each_part_of_a_new_condition_has_to_go_both_ways():
    ways = {each for each in said("if flag:", "if flag and n > 100:") if each.startswith("makes n")}
    assert ways == {"makes n > 100 true at k.py:7", "makes n > 100 false at k.py:7"}


def test_only_a_condition_that_names_no_size_may_be_forced():
    places = places_of(patch("if flag:", "if is_hip() or n > 100:"))
    forcible = {
        (each.condition, each.is_about_the_machine) for each in places if each.may_be_forced and not each.is_removed
    }
    assert forcible == {("is_hip()", True)}


def run(source, *args):
    reached = set()

    def went(if_true, if_false, value, _):
        reached.add(if_true if value else if_false)
        return value

    exec(textwrap.dedent(source), names := {RAN: reached.add, WENT: went})
    return names["op"](*args), reached


@pytest.mark.parametrize(("n", "flag", "way"), [(1, True, "n > 1 false"), (2, True, "n > 1 true"), (2, False, None)])
def test_probes_note_the_way_that_was_taken_and_change_no_result(n, flag, way):
    edit = patch("if flag:", "if flag and n > 1:")
    places = dict(enumerate(places_of(edit)))
    result, reached = run(probed(edit, places, removed=False, in_kernel=None).sources["k.py"], n, flag)
    assert result == run(edit.sources["k.py"], n, flag)[0]
    ways = [f"{p.condition} {str(p.way).lower()}" for p in map(places.get, reached) if p and p.condition == "n > 1"]
    assert ways == [way] * bool(way)


def test_a_forced_condition_goes_its_way_and_moves_no_other_place():
    edit = patch("if flag:", "if not flag or (\n        n == 3\n    ):")
    (place,) = (each for each in places_of(edit) if each.condition == "n == 3" and each.way)
    source = forced(edit, [place]).sources["k.py"]
    assert (run(source, 0, True)[0], source.count("\n")) == (2, edit.sources["k.py"].count("\n"))


@pytest.mark.parametrize(("name", "is_a_copy"), [("_kernel_tuned", True), ("_another_kernel", False)])
def test_a_gated_copy_of_a_kernel_has_the_places_of_an_edit(name, is_a_copy):
    old = "@triton.jit\ndef _kernel(n):\n    if n < 0:\n        return\n    x = n + 1\n"
    new = old + old.replace("_kernel", name).replace("n + 1", "n + 2")
    places = places_of(Patch(files={"k.py": FileChange(before=old, after=new)}))
    lines = {(place.is_removed, place.span[0]) for place in places}
    whole = {(False, line) for line in (7, 8, 9, 10)}
    assert lines == ({(False, 7), (False, 10), (True, 2), (True, 5)} if is_a_copy else whole)
