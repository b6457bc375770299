from dataclasses import replace

from fixtures.made_up_steps import MadeUpStepLab
from liger_perf_bot.history import recording
from tests.bot.pages.site import KERNELS, MARKUP
from tests.workflows.step.test_step import stepped


def test_steps_are_shown_and_rank_the_kernels(site_on_each_database, tmp_path):
    site = site_on_each_database
    for seconds in (0.11, 0.1):
        outcome = stepped(tmp_path, MadeUpStepLab(liger={"seconds": seconds}, noise=0), "llama_1b batch_size=2")
        recording.record(site.bot.store, site.add_job("step"), outcome.figures)
    page = site.page(KERNELS)
    assert page.rows[1] == ["gain", "3.3 ms", "3.3%", "50%", "llama_1b", "/liger-perf tune llama_1b batch_size=2"]
    assert [row[2:5] for row in page.rows[3:]] == [
        ["40,960", "100.0 ms", "125.0 ms"],
        ["37,236", "110.0 ms", "125.0 ms"],
    ]


def test_a_runners_words_stay_text_and_its_nonsense_is_dropped(site, tmp_path):
    outcome = stepped(tmp_path, MadeUpStepLab())
    for change in ({"step_us": 0}, {"model": MARKUP, "words": MARKUP}):
        figures = replace(outcome.figures, steps=[outcome.result.figure() | change])
        recording.record(site.bot.store, site.add_job("step"), figures)
    assert [row[4] for row in site.page(KERNELS).rows[1:2]] == [MARKUP] and len(site.page(KERNELS).rows) == 4
