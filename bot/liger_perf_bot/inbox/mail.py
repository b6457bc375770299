"""Cuts off the earlier messages that a mail client has put under a reply without quoting them."""

import re

_RULE = re.compile(r"_{10,}|-{2,} ?[^\W\d][\w ]{0,40} ?-{2,}")
_HEADER = re.compile(r"\*{0,2}[^\W\d][\w ]{0,19} ?:\*{0,2} .*")
_SENDER = re.compile(r"\*{0,2}(From|Von|De|Da|Van|Od) ?:.*")
_WROTE = re.compile(r".{0,200}\d.{0,200} (wrote|schrieb|écrit|escribió)( .{0,100})? ?:")


def without_history(body: str) -> str:
    lines = body.splitlines(keepends=True)
    said = [(place, line.strip()[:400]) for place, line in enumerate(lines) if line.strip()]
    texts = [*(text for _, text in said), "", ""]
    for index, (place, line) in enumerate(said):
        below = texts[index + 1 : index + 3]
        has_headers = (_RULE.fullmatch(line) or _SENDER.fullmatch(line)) and all(map(_HEADER.fullmatch, below))
        # Under a quotation, its author may still say something.
        is_attribution = line.endswith(":") and not below[0].startswith(">") and _WROTE.fullmatch(line)
        if has_headers or is_attribution:
            return "".join(lines[:place])
    return body
