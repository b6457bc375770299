"""Reads a file of `NAME=value` lines as it is written, and remembers each one's line."""

import io
import re
from dataclasses import dataclass
from pathlib import Path

from dotenv.parser import parse_stream

from liger_perf_workflows.record import Refusal


@dataclass(frozen=True)
class Line:
    number: int
    # None if the line isn't `NAME=value`.
    name: str | None
    value: str


def read(file: Path) -> list[Line]:
    try:
        text = file.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        return []
    except UnicodeError:
        raise Refusal(f"{file} isn't UTF-8 text.") from None
    lines = []
    for name, value, (source, start), error in parse_stream(io.StringIO(text)):
        if name or error:
            # The parser counts from the blank lines above.
            number = start + source.removesuffix(source.lstrip()).count("\n")
            is_sound = name and value is not None and re.fullmatch(r"\w+", name)
            lines.append(Line(number, name if is_sound else None, value or ""))
    return lines
