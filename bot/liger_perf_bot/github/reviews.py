"""A pull request's reviews."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

from liger_perf_bot.github.repo import PAGE, Repo

_LINES_SHOWN = 4


@dataclass(frozen=True)
class Remark:
    text: str
    # For an inline comment: its file, and the diff down to its line.
    path: str = ""
    diff_hunk: str = ""
    # Of the review, or of its inline comment.
    id: int = 0
    # Whether the text followed `revise`.
    is_command: bool = False

    def __str__(self) -> str:
        lines = "\n".join(self.diff_hunk.splitlines()[-_LINES_SHOWN:])
        return f"On the last of these lines of {self.path}:\n{lines}\n\n{self.text}" if self.path else self.text


def whole_review(repo: Repo, number: int, review: int) -> tuple[list[Remark], bool]:
    """Its own text and then its inline comments, and whether it requests changes."""
    own = repo.call("GET", path := f"/pulls/{number}/reviews/{review}")
    inline = [
        Remark(each["body"], each["path"], each["diff_hunk"], each["id"]) for each in _every(repo, f"{path}/comments")
    ]
    return [Remark(own["body"], id=review), *inline], own["state"].lower() == "changes_requested"


def last_comment_before(repo: Repo, number: int, moment: str) -> int:
    """Its id, or 0. Reviews are numbered apart from comments, so this is a review's place among those."""
    return max((e["id"] for e in _every(repo, f"/issues/{number}/comments") if e["created_at"] < moment), default=0)


def react(repo: Repo, inline_comment: int, content: str) -> None:
    repo.call("POST", f"/pulls/comments/{inline_comment}/reactions", {"content": content})


def _every(repo: Repo, path: str) -> Iterator[Any]:
    for page in count(1):
        yield from (items := repo.call("GET", f"{path}?per_page={PAGE}&page={page}"))
        if len(items) < PAGE:
            return
