import pytest

from liger_perf_workflows.revision import Change, read_words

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
        ("drop 1; drop no. 2", "12"),
        ("drop 2, it is not worth it", "2"),
        ("drop 2, it seems, unless it gains", ""),
        ("Drop 2? No, keep it. Drop 1 instead.", ""),
    ],
)
def test_a_change_is_left_out_only_where_the_words_can_mean_no_other(text, keys):
    assert "".join(each.key for each in read_words(text, CHANGES)[0]) == keys


@pytest.mark.parametrize(
    ("rest", "is_more"),
    [(". Thanks!", False), ("\n\nSent from my iPhone", False), (" because it is long", False), (". Rename `x`.", True)],
)
def test_courtesies_and_reasons_ask_for_nothing_more(rest, is_more):
    assert read_words(f"drop 2{rest}", CHANGES) == ([CHANGES[1]], is_more)


@pytest.mark.parametrize("number", [2, 16])
def test_a_number_beside_a_line_of_code_names_no_change(number):
    assert read_words(f"Remove {number}.", CHANGES, by_number=False) == ([], True)
