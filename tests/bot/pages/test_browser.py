"""Chromium, driven by Playwright. It opens only the test's own server."""

import shutil
from importlib.util import find_spec

import pytest
from markupsafe import Markup

from fixtures.programs import require
from liger_perf_bot.page_access import links
from liger_perf_bot.store.tables import State
from liger_perf_workflows.request import GpuFamily
from tests.bot.pages.site import KERNELS, MARKUP, PNG, figure

# A machine that only runs the GPU's tests still collects these.
require(find_spec("playwright"), "Playwright (pip install playwright)")
from playwright.sync_api import expect, sync_playwright  # noqa: E402

PHONE = {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def browser():
    found = next(filter(None, map(shutil.which, ("chromium", "google-chrome", "chromium-browser"))), None)
    program = require(found, "Chromium (on Debian: apt-get install chromium)")
    quiet = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=quiet)


@pytest.fixture
def tab(browser):
    """When the test ends, it must have met no error, and no refusal by the content security policy."""
    errors = []
    with browser.new_context() as context:
        tab = context.new_page()
        tab.on("console", lambda message: errors.append(message.text))
        yield tab
    assert errors == []


def fill(site, job, technique="wider blocks"):
    job.search({"forward": 0.5, "technique": technique})
    job.workspace.write("plots/time.png", PNG)
    site.finish("profile", job.workspace)
    for toolchain in ("torch 2", "torch 3"):
        site.measure(figure(forward=100, backward=150, case_key="8192×4096 4096 bfloat16"), toolchain=toolchain)
    return site.add_job("search", job.workspace, job.outcome.message, state=State.AWAITING_APPROVAL)


def test_a_signed_link_leads_from_a_job_to_its_diff_its_history_and_the_csv(start, job, tab):
    site, fetched = start(pages="signed"), []
    added = fill(site, job)
    tab.on("request", lambda request: fetched.append(request.url))
    tab.goto(links.job_page(site.bot, added))
    tab.get_by_text("v1 at every shape").click()
    expect(tab.locator("details[open] table")).to_be_visible()
    tab.get_by_alt_text("plots/time.png").scroll_into_view_if_needed()
    expect(tab.get_by_alt_text("plots/time.png")).to_have_js_property("naturalWidth", 1)

    tab.get_by_role("link", name="v1", exact=True).click()
    expect(tab.locator(".diff .added")).to_contain_text('"forward": 0.5')
    expect(tab.locator(".diff .added")).not_to_have_css("background-color", "rgba(0, 0, 0, 0)")
    tab.get_by_role("link", name="stand-in/Liger-Kernel").click()
    expect(tab.locator("#ranking")).to_contain_text("/liger-perf optimize gain")
    tab.get_by_role("link", name="gain", exact=True).click()
    line = tab.get_by_role("group", name="Backward: from 100").locator("polyline").bounding_box()
    assert line["width"] > 250 and line["height"] > 40

    tab.get_by_role("link", name="1024×4096 bfloat16").click()
    expect(tab.locator("#measurements")).to_have_text("Measurements at 1024×4096 bfloat16")
    with tab.expect_download() as download:
        tab.get_by_role("link", name="their whole history").click()
    assert download.value.suggested_filename == "gain_benchmark_data.csv"
    assert download.value.path().read_text().startswith("kernel_name,")
    assert all(url.startswith(site.url) for url in fetched)


def test_pages_fit_a_phone_in_the_dark_and_run_nobodys_markup(site, job, tab):
    added = fill(site, job, MARKUP + "x" * 200)
    tab.set_viewport_size(PHONE)
    tab.emulate_media(color_scheme="dark")
    for path in ("/", f"/jobs/{added.key}", KERNELS, f"{KERNELS}/kernels/gain", f"/jobs/{added.key}/variants/1"):
        tab.goto(site.url + path)
        assert tab.evaluate("document.documentElement.scrollWidth") == PHONE["width"], path
        assert tab.title().endswith("· liger-perf")
    expect(tab.locator("body")).to_have_css("background-color", "rgb(16, 20, 24)")
    expect(tab.locator(".lead")).to_contain_text(MARKUP)


def test_the_policy_stops_a_script_that_got_past_the_escaping(site, browser, monkeypatch):
    monkeypatch.setattr("liger_perf_bot.pages.reports.report", lambda text, _: Markup(text))
    added = site.add_job(report="<script>document.title = 'ran'</script>")
    with browser.new_context() as context:
        tab = context.new_page()
        tab.goto(f"{site.url}/jobs/{added.key}")
        assert (tab.locator("script").count(), tab.title()) == (1, "optimize gain · liger-perf")


def test_commands_stages_and_verdicts_stay_in_view(site, job, tab):
    added = fill(site, job)
    site.measure(figure("fused_linear_cross_entropy", limit=1), family=GpuFamily.HOPPER)
    wanted = {KERNELS: ".command", "/": "#unended td:nth-child(3)", f"/jobs/{added.key}": "#variants td:last-child"}
    for width in (PHONE["width"], 800, 1280):
        tab.set_viewport_size({"width": width, "height": 740})
        for path, cells in wanted.items():
            tab.goto(site.url + path)
            boxes = [each.bounding_box() for each in tab.locator(cells).all()]
            assert boxes and all(each["x"] + each["width"] <= width - 15 for each in boxes), (path, width)


def test_links_and_tabs_keep_the_gpu_the_branch_and_the_shape(site, tab):
    for gpu in ("NVIDIA A100", "NVIDIA H100"):
        site.measure(figure(), figure(rows=1024), gpu=gpu)
    for _ in range(2):
        added = site.measure(figure(limit=1), figure(rows=1024), base_branch="release", family=GpuFamily.HOPPER)
    tab.goto(f"{site.url}{KERNELS}/kernels/gain?utm_source=chat")
    tab.get_by_role("link", name="1024×4096 bfloat16").click()
    tab.get_by_role("link", name="NVIDIA H100 on release").click()
    expect(tab).to_have_title("gain at 1024×4096 bfloat16, NVIDIA H100 on release · liger-perf")
    expect(tab.locator(".command")).to_contain_text(
        f"bad={added.commit[:12]} rows=1024 width=4096 dtype=bfloat16 gpu=hopper"
    )
    expect(tab.locator(".chart a").last).to_have_attribute("href", f"{added.repository_url}/commit/{added.commit}")
    tab.get_by_role("link", name="stand-in/Liger-Kernel").click()
    expect(tab.locator(".lead")).to_contain_text("Run liger-perf optimize gain gpu=hopper in a checkout of release.")
