"""Reads a person's variant: a replacement for the kernel's file, or a patch."""

import json
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import click

from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.liger.paths import editable_sources
from liger_perf_workflows.patch import FileChange, Patch
from liger_perf_workflows.record import Refusal

MOST_BYTES = 2**20


def read_variants(files: Sequence[Path], kernel: str, lab: Lab) -> dict[str, Patch]:
    patches: dict[str, Patch] = {}
    for file in files:
        patch = read_variant(file, kernel, lab)
        if not patch.files:
            raise Refusal(f"`{file}` is the same as the original, so there is nothing to judge.")
        if twin := next((name for name, other in patches.items() if other == patch and name != str(file)), None):
            raise Refusal(f"`{file}` and `{twin}` are the same variant.")
        patches[str(file)] = patch
    return patches


def read_variant(file: Path, kernel: str, lab: Lab) -> Patch:
    return read_against(file, editable_sources(kernel, lab))


def read_against(file: Path, originals: dict[str, str]) -> Patch:
    """The kernel's main file is the first of `originals`."""
    text, main = _read_text(file), next(iter(originals))
    if renamed := re.search(r"(?m)^(?:rename|copy) from (.*)\n(?:rename|copy) to ", text):
        raise Refusal(f"`{file}` renames or copies `{renamed[1]}`, which a variant may not.")
    is_patch = re.search(r"(?m)^--- .*\n\+\+\+ .*\n@@ ", text)
    if not is_patch and (known := _defined(originals[main])) and not known & _defined(text):
        raise Refusal(f"`{file}` is no version of `{main}`: it has none of its functions or classes.")
    plain = {path: source.replace("\r\n", "\n") for path, source in originals.items()}
    sources = _patched(text, plain, file) if is_patch else {main: text}
    sources = {
        path: its.replace("\n", "\r\n") if "\r\n" in originals[path] else its
        for path, its in sources.items()
        if its != plain[path]
    }
    return Patch(files={path: FileChange(before=originals[path], after=source) for path, source in sources.items()})


def _defined(source: str) -> set[str]:
    return set(re.findall(r"(?m)^(?:def|class) +(\w+)", source))


def _read_text(file: Path) -> str:
    if not file.is_file():
        raise Refusal(f"There is no file `{file}`.")
    if file.stat().st_size > MOST_BYTES:
        raise Refusal(f"`{file}` is larger than the limit of 1 MB for a variant.")
    content = file.read_bytes()
    try:
        # PowerShell's `>` writes UTF-16.
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise Refusal(f"`{file}` is not UTF-8 text (byte {error.start}).") from error
    # As from `git diff --color=always`.
    text = click.unstyle(text)
    if not text.strip():
        raise Refusal(f"`{file}` is empty.")
    return re.sub(r"\r\n?", "\n", text).removesuffix("\n") + "\n"


def _patched(diff: str, originals: dict[str, str], file: Path) -> dict[str, str]:
    def own_name(header: re.Match[str]) -> str:
        # `diff -u old new` and `git diff` in a subfolder name the file in their own ways.
        names = [name.partition("\t")[0].strip().strip('"') for name in header.groups()]
        ends = (path for name in names for path in originals if name.endswith(path.removeprefix("src/liger_kernel/")))
        by_name = (path for name in names for path in originals if Path(name).name == Path(path).name)
        in_liger = any("liger_kernel/" in name or name.startswith(("a/test/", "a/benchmark/")) for name in names)
        # Two copies under names of their own can only be of the main file.
        is_of_copies = names[0].removeprefix("a/") != names[1].removeprefix("b/") and "/dev/null" not in names
        outside = next(by_name, next(iter(originals)) if is_of_copies else None)
        if (path := next(ends, None) or (None if in_liger else outside)) is None:
            raise Refusal(f"`{file}` changes `{names[1]}`, but a variant may change only: {', '.join(originals)}.")
        return f"--- a/{path}\n+++ b/{path}\n"

    diff = re.sub(r"(?m)^(diff --git|index) .*\n", "", diff)
    diff = re.sub(r"(?m)^--- (.*)\n\+\+\+ (.*)\n(?=@@ )", own_name, diff)
    with tempfile.TemporaryDirectory() as scratch:
        for path, source in originals.items():
            (Path(scratch) / path).parent.mkdir(parents=True, exist_ok=True)
            (Path(scratch) / path).write_bytes(source.encode())
        subprocess.run(["git", "init", "--quiet"], cwd=scratch, capture_output=True)
        git = subprocess.run(
            ["git", "apply", "--unidiff-zero", "-"], input=diff.encode(), cwd=scratch, capture_output=True
        )
        if git.returncode:
            raise Refusal(f"`{file}` doesn't apply to this checkout: {git.stderr.decode().strip().splitlines()[0]}")
        return {path: (Path(scratch) / path).read_bytes().decode() for path in originals}
