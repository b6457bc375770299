"""Liger's style check, on the changed files only: a newer ruff than Liger's fails files that nobody touched."""

import json
import re
import subprocess
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from liger_perf_workflows.lab.protocol import StyleFailed
from liger_perf_workflows.liger.paths import Role, role_of
from liger_perf_workflows.patch import FileChange, Patch

_UNDEFINED = ("--isolated", "--target-version", "py312", "--select", "F821")


def restyle(checkout: Path, patch: Patch) -> Patch:
    return Patch(files={path: _restyle_file(checkout, path, change) for path, change in patch.files.items()})


def undefined_names(checkout: Path, patch: Patch) -> list[str]:
    found = []
    for path, change in patch.files.items():
        if _is_python(path, change):
            before, after = (
                _findings(checkout, path, each, *_UNDEFINED) for each in (change.old_text, change.new_text)
            )
            known = {each["message"] for each in before}
            found += [f"{e['message']} at `{path}:{e['location']['row']}`" for e in after if e["message"] not in known]
    return found


def _is_python(path: str, change: FileChange) -> bool:
    return change.after is not None and role_of(path) is not Role.TEXT


def _restyle_file(checkout: Path, path: str, change: FileChange) -> FileChange:
    if not _is_python(path, change):
        return change
    ruff = partial(_ruff, checkout, path)

    def findings(source: str) -> Counter[str]:
        return Counter(f"{each['code']}: {each['message']}" for each in _findings(checkout, path, source))

    inherited, source = findings(change.old_text), change.new_text
    if findings(source) - inherited:
        source = ruff(source, "check", "--fix", "--quiet")
    # Formatting a file that wasn't formatted before would bury the edit in unrelated changes.
    if ruff(change.old_text, "format") == change.old_text:
        source = ruff(source, "format", or_else=source)
    if remaining := findings(source) - inherited:
        raise StyleFailed(f"The style check fails even after ruff's fixes: {'; '.join(remaining)}")
    return FileChange(before=change.before, after=source)


def _findings(checkout: Path, path: str, source: str, *options: str) -> list[dict[str, Any]]:
    if not (report := _ruff(checkout, path, source, "check", "--output-format=json", *options)):
        raise StyleFailed("ruff is not installed on the runner.")
    return list(json.loads(report))


def _ruff(checkout: Path, path: str, source: str, *words: str, or_else: str = "") -> str:
    command = [sys.executable, "-P", "-m", "ruff", *words, "--no-cache", "--stdin-filename", path, "-"]
    done = subprocess.run(command, input=source.encode(), cwd=checkout, capture_output=True)
    # The formatter refuses a file with a syntax error, which the check then names.
    if done.returncode and or_else:
        return or_else
    if done.returncode not in (0, 1):
        # The checkout's settings may extend any file on the runner, and the other lines would quote it.
        causes = re.findall(r"(?m)^ *(?:Cause|error): (.*)", done.stderr.decode(errors="replace"))
        raise StyleFailed(f"ruff could not check `{path}`: {'. '.join(causes)[:500] or 'it gave no cause'}")
    return done.stdout.decode()
