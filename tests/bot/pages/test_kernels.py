from liger_perf_bot.history.reading import Course
from liger_perf_bot.pages import charts
from liger_perf_workflows.request import GpuFamily
from tests.bot.pages.site import DAY, H100, KERNELS, NEW_YEAR, figure

GAIN = f"{KERNELS}/kernels/gain"


def test_kernels_are_ranked_by_their_latest_time_over_their_profiles_limit(site_on_each_database):
    site = site_on_each_database
    site.measure(figure("near", limit=40), figure("far", limit=10), figure("there", limit=49.5), stage="profile")
    site.measure(figure("unprofiled"), figure("unprofiled", rows=16), figure("far", rows=16384))
    page = site.page(KERNELS)
    assert [[row[0], row[1], row[4], row[6], row[-1]] for row in page.rows[1:]] == [
        ["far", "20%", "50.0 µs in backward", "8192×4096 bfloat16", "/liger-perf optimize far"],
        ["near", "80%", "20.0 µs in backward", "8192×4096 bfloat16", "/liger-perf optimize near"],
        ["there", "99%", "–", "8192×4096 bfloat16", "At the limit"],
        ["unprofiled", "–", "–", "8192×4096 bfloat16", "/liger-perf profile unprofiled"],
    ]
    site.measure(figure("far", forward=11, backward=11))
    assert "near is the furthest from the limit, at 80% of it" in site.page(KERNELS).text


def test_gpus_and_branches_are_kept_apart(site):
    site.measure(figure(forward=1), figure(rows=1), base_branch="release")
    site.measure(figure(forward=2), figure(rows=1))
    site.measure(figure(forward=3), gpu="NVIDIA A100", family=GpuFamily.AMPERE)
    assert site.page(KERNELS, gpu="NVIDIA A100").row("gain")[-1] == "/liger-perf profile gain gpu=ampere"

    def forward(**query):
        return site.page(GAIN, **query).row("8192×4096 bfloat16")[2]

    assert [forward(branch="release"), forward(), forward(gpu="NVIDIA A100")] == ["1.0 µs", "2.0 µs", "3.0 µs"]
    assert f"There are figures for {H100} on main" in site.page(GAIN, 404, gpu="NVIDIA A100", branch="release").text


def test_a_history_shows_changes_and_where_the_toolchain_changed(site):
    site.measure(figure())
    slow = site.measure(figure(backward=66))
    site.measure(figure(backward=66, forward=20), toolchain="torch 3")
    page = site.page(GAIN)
    assert [row[2:4] or row for row in page.rows[-4:]] == [
        ["-50% 20.0 µs", "66.0 µs"],
        ["The toolchain changed to torch 3, from torch 2.11, Triton 3.6."],
        ["40.0 µs", "+10% 66.0 µs"],
        ["40.0 µs", "60.0 µs"],
    ]
    assert page.attributes("line", "class").count("mark") == 3
    assert f"{slow.repository_url}/commit/{slow.commit}" in page.attributes("a", "href")


def test_a_late_stage_takes_its_commits_place_in_the_history(site):
    site.measure(figure(forward=2), created_at=NEW_YEAR + 9 * DAY)
    site.measure(figure(forward=1), created_at=NEW_YEAR)
    assert site.page(GAIN).row("8192×4096 bfloat16")[2] == "2.0 µs"


def test_shapes_that_look_alike_show_their_tensors(site):
    site.measure(figure(case_key="8192×4096 4096 bfloat16"), figure(case_key="8192×4096 4096 4096 bfloat16"))
    assert site.page(GAIN).row("8192×4096 bfloat16 tensors: 8192×4096, 4096, 4096")


def test_a_long_history_has_pages(site, monkeypatch):
    monkeypatch.setattr("liger_perf_bot.pages.kernel_pages._ENTRIES_A_PAGE", 2)
    monkeypatch.setattr("liger_perf_bot.pages.kernel_pages._MOST_CHARTED", 2)
    for forward in (10, 20, 40):
        site.measure(figure(forward=forward))
    first = site.page(GAIN)
    assert [row[2] for row in first.rows[-2:]] == ["+100% 40.0 µs", "+100% 20.0 µs"]
    second = site.page(GAIN + next(link for link in first.attributes("a", "href") if "page=2" in link))
    assert second.rows[-1][2] == "10.0 µs" and "Older" not in second.text
    assert "2 of 3 measurements" in first.text
    assert [page.attributes("svg", "aria-label")[0].partition(",")[0] for page in (first, second)] == [
        "Forward: from 20.0 µs to 40.0 µs",
        "Forward: from 10.0 µs to 10.0 µs",
    ]
    assert "This shape has 3 measurements" in site.page(GAIN, 404, page=3).text


def test_a_thinned_chart_keeps_its_spike_and_stays_small():
    count = 5000
    times = [10.0] * count
    times[4321], commits = 20, list(map(str, range(count)))
    drawn = charts.of(Course(range(count), times, [0] * count, [0] * count, ["torch"] * count, commits), None)
    assert {"4321", "4999"} <= {each.commit for each in drawn.each[0].dots}
    heights = [float(point.partition(",")[2]) for point in drawn.each[0].line.split()]
    assert len(heights) <= 2 * charts.MOST_COLUMNS + 2
    assert len(set(heights)) == 2 and all(0 <= height <= 100 for height in heights)


def test_a_bad_address_gets_a_page_that_says_what_is_wrong(site_on_each_database):
    site = site_on_each_database
    site.measure(figure())
    for path, status, words in (
        ("/nowhere/at/all", 404, "There is no such page"),
        ("/jobs/%00' OR '1'='1", 404, "There is no such page"),
        ("/repos/someone/else", 404, "There is no such page"),
        ("/?page=0", 400, "greater than or equal to 1"),
        ("/?page=99", 200, "There are none this old"),
        (f"{KERNELS}/kernels/geglu", 404, "Comment /liger-perf profile geglu"),
        (f"{KERNELS}/kernels/%00%ff'--", 404, "No kernel has such a name"),
        (f"{GAIN}?gpu=%00' OR '1'='1", 404, "Nothing was measured on that GPU"),
        (f"{GAIN}?series={10**30}", 404, "no such series"),
        (f"{GAIN}?page={10**30}", 400, "can't use the parameter “page”"),
        (f"{GAIN}?series=one", 400, "should be a valid integer"),
        (f"{GAIN}?gpus=H100", 200, "Shapes, as last measured"),
        (f"{KERNELS}/history.csv?kernel=a%0d%0ab", 400, "can't use the parameter “kernel”"),
    ):
        assert words in site.page(path, status).text, path
    assert site.page(GAIN.lower()).row("8192×4096 bfloat16")
