"""`liger-perf registry`: lists, fills, measures, exports and imports what the backend chooses from."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from liger_perf_backend.registry import (
    ROWS,
    WIDTH,
    Contents,
    DamagedError,
    Entry,
    Measurement,
    Registry,
    Shape,
    exported,
    sealed,
    unsealed,
)
from liger_perf_runners.lab.checkout import find_source
from liger_perf_runners.lab.local import open_lab
from liger_perf_runners.terminal.job import with_its_file
from liger_perf_runners.terminal.screen import Terminal
from liger_perf_workflows.judging import wording
from liger_perf_workflows.judging.calls.recording import record_casebook
from liger_perf_workflows.lab.protocol import CannotTime, Lab
from liger_perf_workflows.lab.registry_experiments import FindCalls, MeasureEntry
from liger_perf_workflows.liger.known_ops import KNOWN_OPS
from liger_perf_workflows.liger.paths import kernel_names, locate, ops_in
from liger_perf_workflows.options.model_requests import parse_step
from liger_perf_workflows.options.parsing import kernel_name, taken
from liger_perf_workflows.options.values import LARGEST_DIMENSION, count, shape_value
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.registry_entries import Implementation
from liger_perf_workflows.request import Device
from liger_perf_workflows.text import markdown
from liger_perf_workflows.training.setup import any_training_for

Result = tuple[int, dict[str, Any]]
_OF_A_CALL = (ROWS, WIDTH, "others", "dtype", "frozen")
_USUAL, _IN_A_DRY_RUN = {ROWS: "8192", WIDTH: "4096"}, {ROWS: "16", WIDTH: "64"}


def listing(terminal: Terminal) -> Result:
    contents = (registry := Registry()).read()
    rows = [
        [markdown.code(each.name), markdown.text(each.origin), markdown.text(each.verdict)]
        for each in contents.entries.values()
    ]
    terminal.show(
        markdown.paragraphs(
            f"**{markdown.code(registry.folder)} has {wording.counted(len(rows), 'kernel')}.**",
            markdown.table(["Entry", "From", "Verdict"], rows)
            if rows
            else "`liger-perf registry add` takes in Liger's own.",
            _table(contents, contents.measurements),
            wording.bullets(contents.problems),
        )
    )
    entries = [
        {"name": each.name, "origin": each.origin, "verdict": each.verdict} for each in contents.entries.values()
    ]
    measurements = [sealed(each)["content"] for each in contents.measurements]
    return int(bool(contents.problems)), {
        "entries": entries,
        "measurements": measurements,
        "problems": contents.problems,
    }


def add(terminal: Terminal, names: Sequence[str], repo: Path | None, device: Device) -> Result:
    source, commit = find_source(repo)
    added, refused = [], []
    with open_lab(source, commit, device) as lab:
        known = kernel_names(lab)
        if unknown := [each for each in map(kernel_name, names) if each not in known]:
            raise Refusal(f"The checkout has no kernel `{unknown[0]}`. `liger-perf kernels` lists them.")
        defined = [each for each in known if KNOWN_OPS.functions.keys() & ops_in(lab.read(locate(each, lab).main))]
        for kernel in map(kernel_name, names or defined):
            try:
                with terminal.progress(f"Recording the calls of {kernel}"):
                    cases = record_casebook(lab, kernel).every
                case = next((each for each in cases if KNOWN_OPS.places_in(each) is not None), cases[0])
                origin, verdict = f"Liger at {commit}", "checked at each measurement"
                entries = Implementation(kernel, case, KNOWN_OPS, origin, verdict, cases).entries(lab)
            except Refusal as cause:
                refused.append(str(cause))
                continue
            for entry in entries:
                Registry().add(entry)
                added.append(entry.name)
    terminal.show(
        markdown.paragraphs(
            f"**Added {wording.counted(len(added), 'kernel')}.**",
            wording.bullets([*(f"`{each}`" for each in added), *refused]),
        )
    )
    return int(bool(refused and names)), {"added": added, "refused": refused}


def measure(terminal: Terminal, words: Sequence[str], repo: Path | None, device: Device) -> Result:
    if not (contents := Registry().read()).entries:
        raise Refusal("The registry is empty. `liger-perf registry add` takes in Liger's kernels.")
    measured, refused = list[Measurement](), list[str]()

    def refuse(entry: Entry, shape: Shape, cause: object) -> None:
        refused.append(f"`{entry.name}` at {shape.label}: {cause}")
        # An earlier pass must not outlive this failure.
        for earlier in (e for e in contents.measurements if (e.entry, e.shape) == (entry.digest, shape)):
            Registry().file_of(earlier).unlink(missing_ok=True)

    with open_lab(*find_source(repo), device) as lab:
        with terminal.progress("Finding the calls"):
            calls = _calls(lab, contents, words)
        for entry, shape in calls:
            try:
                with terminal.progress(f"Measuring {entry.name} at {shape.label}"):
                    found = lab.run(MeasureEntry(entry=sealed(entry), shape=shape))
            except CannotTime:
                raise
            except Refusal as cause:
                refuse(entry, shape, cause)
                continue
            if (record := Measurement.read(found.measurement["content"])).fault:
                refuse(entry, shape, record.fault)
            else:
                measured.append(record)
            Registry().add(record)
        is_dry = lab.machine().simulated
    headline = f"**{'Checked' if is_dry else 'Measured'} {wording.counted(len(measured), 'call')}.**"
    terminal.show(
        markdown.paragraphs(headline, _table(contents, measured), wording.bullets(refused), wording.DRY_RUN * is_dry)
    )
    return int(bool(refused)), {"measurements": [sealed(each)["content"] for each in measured], "refused": refused}


def export(terminal: Terminal, file: Path) -> Result:
    records = list((contents := Registry().read()).records)
    file.write_text(exported(records), encoding="utf-8")
    terminal.say(f"Wrote {wording.counted(len(records), 'record')} to {file}")
    terminal.show(wording.bullets(contents.problems))
    return int(bool(contents.problems)), {"records": len(records), "problems": contents.problems}


def take_in(terminal: Terminal, file: Path, is_approved: bool) -> Result:
    """All of it, or nothing."""
    try:
        records = [unsealed(each) for each in json.loads(file.read_bytes())]
    except (DamagedError, ValueError, TypeError, RecursionError) as error:
        raise Refusal(f"Nothing of `{file}` was imported. {error}") from None
    if not (entries := [each for each in records if isinstance(each, Entry)]):
        raise Refusal(f"`{file}` holds no entry. `liger-perf registry export` writes such a file.")
    terminal.show(wording.bullets([f"`{each.name}`, from {each.origin}: {each.verdict}" for each in entries]))
    if not (
        is_approved
        or terminal.ask("Their code will run in your training, with no sandbox. Import them? [y/n]") in ("y", "yes")
    ):
        raise Refusal("Nothing was imported. `--yes` approves without asking.")
    for record in records:
        Registry().add(record)
    return 0, {"imported": [each.name for each in entries]}


def remove(terminal: Terminal, name: str) -> Result:
    if not (found := _named(contents := Registry().read(), name)):
        raise Refusal(" ".join([f"The registry has no entry `{name}`.", *contents.problems]))
    for entry in found:
        shutil.rmtree(Registry().folder_of(entry.digest))
        terminal.say(f"Removed {entry.name}")
    return 0, {"removed": [each.name for each in found]}


def _named(contents: Contents, name: str) -> list[Entry]:
    """With or without its underscores and capitals."""
    wanted = _letters(name)
    return [each for each in contents.entries.values() if wanted in (_letters(each.kernel), _letters(each.name))]


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def _calls(lab: Lab, contents: Contents, words: Sequence[str]) -> list[tuple[Entry, Shape]]:
    if not (entries := _named(contents, words[0])):
        training = any_training_for(lab, with_its_file(parse_step(words, {})))
        found = lab.run(FindCalls(training=training, entries=list(map(sealed, contents.entries.values()))))
        return [(contents.entries[digest], shape) for digest, shape in found.shapes]
    given, rest = taken(words[1:], _OF_A_CALL)
    if rest:
        raise Refusal(f"An op takes only {_listed(_OF_A_CALL)}, and not `{rest[0]}`.")
    return [(each, _shape(each, given, lab.machine().simulated)) for each in entries]


def _shape(entry: Entry, given: dict[str, str], is_dry: bool) -> Shape:
    def listed(option: str) -> list[str]:
        return [each.strip() for each in given[option].split(",")] if option in given else []

    def for_each(option: str, names: list[str], usual: list[str]) -> dict[str, str]:
        values = listed(option) * (len(names) if len(listed(option)) == 1 else 1) or usual
        if len(values) != len(names) or (option in given and not names):
            raise Refusal(f"`{entry.name}` takes {wording.counted(len(names), 'value')} in `{option}`.")
        return dict(zip(names, values, strict=True))

    axes = list(dict.fromkeys(each for its in entry.tensors.values() for each in its if isinstance(each, str)))
    others = [each for each in axes if each not in _USUAL]
    sizes = (_IN_A_DRY_RUN if is_dry else _USUAL) | given
    sizes |= for_each("others", others, ["96" if is_dry else each.removeprefix("like_") for each in others])
    floats = [name for name in entry.tensors if name not in entry.integers]
    typed = {name: shape_value("dtype", its) for name, its in for_each("dtype", floats, ["bf16"] * len(floats)).items()}
    if not set(listed("frozen")) < set(floats):
        raise Refusal(f"`frozen` takes some, but not all, of {_listed(floats)}.")
    return Shape(
        {name: count(name if name in _USUAL else "others", sizes[name], LARGEST_DIMENSION) for name in axes},
        # Triton's interpreter has no bfloat16.
        ["int64" if name not in typed else "float32" if is_dry else str(typed[name]) for name in entry.tensors],
        [name in floats and name not in listed("frozen") for name in entry.tensors],
    )


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(markdown.code, names))


def _table(contents: Contents, measurements: Sequence[Measurement]) -> str:
    def row(each: Measurement) -> list[str]:
        costs = (
            f"{wording.microseconds(its.gpu_us)}, {wording.megabytes(its.peak_bytes)}" if its else absent
            for its, absent in ((each.kernel, "fails its check" if each.fault else "–"), (each.inductor, "–"))
        )
        return [
            markdown.code(contents.entries[each.entry].name),
            markdown.text(each.device),
            markdown.text(each.shape.label),
            *costs,
        ]

    return markdown.table(["Entry", "Device", "Call", "Kernel", "Inductor"], map(row, measurements)) * bool(
        measurements
    )
