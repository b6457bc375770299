"""What either `doctor` says of one part of a set-up."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    subject: str
    state: str
    fix: str | None = None

    def __str__(self) -> str:
        line = f"{'FAIL' if self.fix else 'ok  '} {self.subject}: {self.state}".replace("\n", "\n     ")
        return f"{line}\n     Fix: {self.fix}" if self.fix else line
