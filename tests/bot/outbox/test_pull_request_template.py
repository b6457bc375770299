import pytest

from liger_perf_bot.outbox.pull_request_template import follow

BODY = "## Summary\n\nFaster.\n\n```\n## Not a heading\n```\n\n## Testing Done\n\n- Hardware Type: H100\n- [x] Ours\n"


def test_a_template_with_our_headings_adds_only_its_boxes(liger):
    template = (liger / ".github/pull_request_template.md").read_text()
    boxes = [line for line in template.splitlines() if line.startswith("- [ ]")]
    assert follow(template, BODY) == BODY + "\n" + "\n".join(boxes) + "\n"
    assert follow(template, BODY + boxes[0]).count(boxes[0]) == 1


def test_other_headings_keep_their_order_and_their_questions():
    template = (
        "Description\r\n===\r\nSay why.\r\n### Risks\r\nAny?\r\n### How was this tested?\r\n* [X] Docs\r\n- Ticket:"
    )
    assert follow(template, BODY) == (
        "Description\n===\n\nFaster.\n\n```\n## Not a heading\n```\n\n### Risks\n\nAny?\n\n"
        "### How was this tested?\n\n- Hardware Type: H100\n- [x] Ours\n\n* [ ] Docs\n- Ticket:\n"
    )


@pytest.mark.parametrize("template", ["- [ ] Docs", "## Checklist\n- [ ] Docs\n<!-- never closed"])
def test_a_template_with_no_place_for_the_body_follows_it(template):
    assert follow(template, BODY) == BODY + "\n" + template.partition("\n<!--")[0].replace("\n", "\n\n") + "\n"
