"""Cuts off the earlier messages that a mail client has put under a reply."""

import re

_RULE = re.compile(r"_{10,}|-{2,} ?[^\W\d][\w ]{0,40} ?-{2,}")
_HEADER = re.compile(r"\*{0,2}[^\W\d][\w ]{0,19} ?:\*{0,2} .*")
_SENDER = re.compile(r"\*{0,2}(From|Von|De|Da|Van|Od) ?:.*")
_WROTE = re.compile(r".{0,400} (wrote|schrieb|écrit|escribió)( .{0,100})? ?:")
# A sender, a time or a year. Prose may look like headers too, but has none of these.
_OF_A_MAIL = re.compile(r"\w@\w|\d:\d\d|\b20\d\d\b")


def without_history(body: str) -> str:
    """That which isn't quoted."""
    lines = body.splitlines(keepends=True)
    said = [(place, line.strip()[:400]) for place, line in enumerate(lines) if line.strip()]
    texts = [*(text for _, text in said), "", ""]
    for index, (place, line) in enumerate(said):
        below = texts[index + 1 : index + 3]
        is_ruled_off = _RULE.fullmatch(line) and any(
            _SENDER.fullmatch(each) or _OF_A_MAIL.search(each) for each in texts[index + 1 : index + 5]
        )
        has_headers = (is_ruled_off or _SENDER.fullmatch(line)) and all(map(_HEADER.fullmatch, below))
        # Under a quotation, its author may still say something.
        is_attribution = line.endswith(":") and not below[0].startswith(">") and _WROTE.fullmatch(line)
        if has_headers or (is_attribution and _OF_A_MAIL.search(line)):
            return "".join(lines[:place])
    return body


def without_quoted_history(lines: list[str]) -> list[str]:
    """A quotation that runs to the end, under a line that says who wrote it and when. That line may be wrapped."""
    said = [place for place, line in enumerate(lines) if line.strip() and not line.startswith(">")]
    if said and lines[said[-1]].rstrip().endswith(":") and any(lines[said[-1] + 1 :]):
        dated = (place for place in (said[-1] - 1, said[-1]) if place >= 0 and _OF_A_MAIL.search(lines[place]))
        return lines[: next(dated, None)]
    return lines
