import hashlib

from liger_perf_bot.store.tables import State
from liger_perf_workflows.text import markdown
from tests.bot.pages.site import KERNELS, MARKUP, PNG, figure

ON_GITHUB = f"http://127.0.0.1/blob/liger-perf/plots/gain/{hashlib.sha256(PNG).hexdigest()[:16]}.png?raw=true"


def test_the_queue_shows_who_runs_who_waits_and_what_has_ended(site):
    assert "No job that you can see" in site.page("/").text
    site.add_job(state=State.FAILED, kernel="old")
    site.add_job(state=State.AWAITING_APPROVAL, kernel="tvd")
    site.add_job("search", state=State.RUNNING, attempt={"progress": {"doing": "Judging `v3`", "done": 3, "total": 8}})
    site.add_job(state=State.QUEUED, kernel="jsd")
    site.add_job("check", state=State.QUEUED, workflow="check", kernel="kernels", author="(schedule)", issue=-1)
    assert [[*row[:3], row[-1]] for row in site.page("/").rows if row[0] != "Job"] == [
        ["optimize gain", "running", "search: Judging v3 (3 of 8)", "#3"],
        ["check", "queued", "check: number 1 in the queue", ""],
        ["optimize jsd", "queued", "profile: number 2 in the queue", "#4"],
        ["optimize tvd", "needs approval", "profile", "#2"],
        ["optimize old", "failed", "2026-01-02 00:00", "#1"],
    ]


def test_a_job_shows_its_stages_and_every_variant_with_its_notes_and_diff(site, job):
    job.search({"forward": 0.5, "technique": "wider blocks"}, {"wrong": "smoke"})
    request = {"kernel": "gain", "goal": "speed", "shape": {"rows": 8}}
    added = site.add_job("search", job.workspace, job.outcome.message, request_json=request)
    page = site.page(f"/jobs/{added.key}")
    assert "goal=speed rows=8" in page.text and "v1 makes forward plus backward 1.33× faster" in page.text
    assert (page.row("search")[1], page.row("finalize")[1]) == ("done", "not started")
    assert page.row("v1")[1:] == ["wider blocks", "made-up proposer", "1.33× (1.33–1.34)", "Winner"]
    assert page.row("v2")[-1].startswith("Rejected.") and ("details", {}) in page.tags

    variant, patch = site.page(f"/jobs/{added.key}/variants/1"), job.search_record.variants[0].patch
    assert "It helps." in variant.text and f"Diff {patch.digest[:12]}" in variant.text
    assert " ".join(patch.diff.split()) in variant.text and variant.row("8192×4096 bfloat16")[1] == "200 µs"
    for number in ("3", "0", "-1", "v1", "9" * 5000):
        assert "no such variant" in site.page(f"/jobs/{added.key}/variants/{number}", 404).text


def test_a_dry_run_claims_no_gain_and_an_unfinished_search_no_winner(site, job):
    search_record = job.search({"forward": 0.5}).search_record
    machine = search_record.machine.model_copy(update={"simulated": True})
    job.workspace.save("comparison", search_record.model_copy(update={"machine": machine, "stop": None}))
    added = site.add_job("search", job.workspace, state=State.RUNNING)
    assert site.page(f"/jobs/{added.key}").row("v1")[3:] == ["–", "Leads"]


def test_a_failed_job_says_why_even_if_its_records_are_damaged(site, job):
    job.workspace.write("records/comparison.json", "{")
    added = site.add_job("search", job.workspace, attempt={"cause": "It ran out of memory."}, state=State.FAILED)
    page = site.page(f"/jobs/{added.key}")
    assert page.row("search")[1] == "failed Attempt 1: It ran out of memory."
    assert "variants can't be read" in page.text


def test_plots_come_from_the_workspace_and_only_pictures_do(site, job):
    files = {"plots/linked.png": PNG, "plots/other.png": PNG + b"other", "plots/page.png": MARKUP.encode()}
    files["plots/by_path.png"] = PNG + b"path"
    for name, content in files.items():
        job.workspace.write(name, content)
    report = f"![Time]({ON_GITHUB}) ![By path](plots/by_path.png) ![Elsewhere](http://127.0.0.1/a.png)"
    added = site.add_job(workspace=job.workspace, report=report)
    page = site.page(f"/jobs/{added.key}")
    assert page.attributes("img", "alt") == ["Time", "By path", "plots/other.png"]
    shown = [site.get(source.removeprefix("..")) for source in page.attributes("img", "src")]
    assert [(each.headers["content-type"], each.content) for each in shown] == [
        ("image/png", PNG),
        ("image/png", PNG + b"path"),
        ("image/png", PNG + b"other"),
    ]
    not_a_picture = hashlib.sha256(MARKUP.encode()).hexdigest()[:16]
    assert "no such plot" in site.page(f"/jobs/{added.key}/plots/{not_a_picture}.png", 404).text


def test_outside_text_stays_text_on_every_page(site, job):
    job.search({"forward": 0.5, "technique": MARKUP})
    unescaped = f"{MARKUP}\n\n</details>\n\n[link](javascript:alert(1))\n\n<details><summary>{MARKUP}</summary>"
    report = markdown.paragraphs(job.outcome.message, unescaped, markdown.block(f"+\u202e{MARKUP}", "diff"))
    told = {"cause": MARKUP, "machine": {"gpu": ["\ud800", MARKUP]}, "progress": {"doing": MARKUP, "total": 0}}
    request = {"kernel": "gain", "model": MARKUP}
    added = site.add_job(
        "search", job.workspace, report, told, state=State.RUNNING, author=MARKUP, request_json=request
    )
    for toolchain in ("torch", MARKUP):
        site.measure(figure(model=MARKUP[:60]), gpu=MARKUP, toolchain=toolchain, base_branch=MARKUP)
    paths = "/", f"/jobs/{added.key}", f"/jobs/{added.key}/variants/1", KERNELS, f"{KERNELS}/kernels/gain"
    for page in (*map(site.page, paths), site.page(KERNELS, 404, gpu="none")):
        assert MARKUP in page.text and "\u202e" not in page.text
        assert not {"script", "img"} & {tag for tag, _ in page.tags}
        assert all(link.startswith(("http://127.0.0.1:", ".", "?", "#")) for link in page.attributes("a", "href"))
    html = site.get(f"/jobs/{added.key}").text
    assert html.count("<details>") == html.count("</details>")


def test_a_page_that_fails_says_so_without_the_cause(site, monkeypatch):
    monkeypatch.setattr("liger_perf_bot.pages.queue_page.in_order", lambda _: {}["a secret"])
    page = site.page("/", 500)
    assert "The cause is in the bot's log" in page.text and "a secret" not in page.text
