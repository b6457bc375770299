import re
import subprocess

import pytest
from markdown_it import MarkdownIt

from fixtures import ROOT

PAGES = [page for pattern in ("*.md", "docs/*.md", "benchmarks/results/**/*.md") for page in sorted(ROOT.glob(pattern))]


def links_in(page):
    parts = (part for token in MarkdownIt().enable("table").parse(page.read_text()) for part in token.children or ())
    return [link for part in parts if (link := part.attrGet("href") or part.attrGet("src"))]


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_each_link_leads_somewhere(page):
    for link in (each for each in links_in(page) if not each.startswith("https://")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert subprocess.run(["git", "check-ignore", "-q", target], cwd=ROOT).returncode != 0, f"git ignores {link}"
        assert not anchor or anchor in anchors_of(target), link
