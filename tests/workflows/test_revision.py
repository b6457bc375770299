import pytest

from liger_perf_workflows.revision import Change, changes_named, first_sentence

WORDS = [
    "no copy of the input in forward",
    "32 warps in forward at widths 2049–8192",
    "grid ×2 and 8 warps in backward",
]
CHANGES = [Change(key=str(number), words=each) for number, each in enumerate(WORDS, 1)]


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("drop 2", "2"),
        ("Please leave out changes 1 and #3.", "13"),
        ("Remove the backward change: it is hard to read", "3"),
        ("could you revert the 32 warps, please?", "2"),
        ("without the copy and the grid", "13"),
        ("drop grid ×2 and 8 warps in backward", "3"),
        ("drop the forward change", ""),
        ("drop the copy and the comment", ""),
        ("don't drop 2", ""),
        ("drop everything but 2", ""),
        ("keep 2", ""),
        ("drop it", ""),
    ],
)
def test_a_change_is_left_out_only_where_the_words_can_mean_no_other(text, keys):
    assert "".join(each.key for each in changes_named(first_sentence(text)[0], CHANGES)) == keys
