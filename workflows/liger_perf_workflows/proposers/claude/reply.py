"""A model's reply: its schema, and how it becomes a patch."""

import ast
from collections.abc import Mapping

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from liger_perf_workflows.patch import FileChange, Patch

ORIGINAL = "original"

Sources = Mapping[str, str]


class BadReply(Exception):
    """The message is for the model's repair round, and for the report."""


class Edit(BaseModel):
    model_config = ConfigDict(extra="forbid")

    path: str = Field(description="One of the editable files.")
    find: str = Field(description="Text that occurs exactly once in the file, as the earlier edits left it.")
    replace: str = Field(description="What takes its place.")


class Reply(BaseModel):
    model_config = ConfigDict(extra="forbid")

    hypothesis: str = Field(
        description="What limits the op, what the edit changes and what it should gain. 2 to 4 sentences."
    )
    technique: str = Field(description="The change in at most 12 words, for a table and a pull request.")
    base: str = Field(
        description=f"The version that the edits apply to: `{ORIGINAL}`, or a variant's name such as `v2`."
    )
    edits: list[Edit] = Field(description="Applied in order. Empty if nothing more is worth trying.")


def read_reply(text: str) -> Reply:
    try:
        return Reply.model_validate_json(text)
    except ValidationError as error:
        problem = error.errors()[0]
        where = f" at `{_short('.'.join(map(str, problem['loc'])))}`" if problem["loc"] else ""
        raise BadReply(f"The reply doesn't fit its schema{where}: {problem['msg']}.") from error


def as_patch(reply: Reply, versions: Mapping[str, Sources]) -> Patch:
    """`versions` holds each version's editable files. The patch is against the original, whatever the base."""
    if reply.base not in versions:
        raise BadReply(f"There is no version `{_short(reply.base)}`. There are: {', '.join(versions)}.")
    originals, sources = versions[ORIGINAL], dict(versions[reply.base])
    for number, edit in enumerate(reply.edits, start=1):
        if edit.path not in sources:
            raise BadReply(f"Edit {number} is to `{_short(edit.path)}`, but may change only: {', '.join(sources)}.")
        if (count := sources[edit.path].count(edit.find)) != 1:
            raise BadReply(f"The text that edit {number} finds occurs {count} times in `{reply.base}`, not once.")
        sources[edit.path] = sources[edit.path].replace(edit.find, edit.replace)
    changed = {path: source for path, source in sources.items() if source != originals[path]}
    for path, source in changed.items():
        _check_syntax(path, source)
    return Patch(files={path: FileChange(before=originals[path], after=source) for path, source in changed.items()})


def _check_syntax(path: str, source: str) -> None:
    try:
        ast.parse(source)
    except SyntaxError as error:
        line = _short((error.text or "").strip())
        raise BadReply(f"The edited `{path}` isn't Python: {error.msg}, at line {error.lineno}: {line}") from error
    except (ValueError, RecursionError, MemoryError) as error:
        raise BadReply(f"The edited `{path}` can't be parsed ({type(error).__name__}).") from error


def _short(text: str) -> str:
    return text[:120]
