"""Kernels and their measurements as plain files. Each file is written once and whole, so writers need no lock."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

VERSION = 1
ROWS, WIDTH = "rows", "width"
# Each axis is a size or a size's name.
Axes = list[int | str]


class DamagedError(Exception):
    """Says what is wrong with a record, as a sentence."""


@dataclass(frozen=True)
class Entry:
    kernel: str
    # Python that defines `definition`, which takes the tensors and then the numbers.
    definition: str
    # By name. Those with rows have all their leading axes joined into one. The first has rows.
    tensors: dict[str, Axes]
    integers: list[str]
    # With the values that it was verified with.
    numbers: dict[str, float]
    # A `torch.autograd.Function`, and each of its arguments as Python over the names above.
    module: str
    function: str
    arguments: list[str]
    # By module.
    sources: dict[str, str]
    origin: str = field(compare=False)
    verdict: str = field(compare=False)

    @cached_property
    def digest(self) -> str:
        return _hash({name: its for name, its in asdict(self).items() if name not in ("origin", "verdict")})

    @property
    def name(self) -> str:
        return f"{self.kernel}-{self.digest[:8]}"


@dataclass(frozen=True)
class Shape:
    """What a call's cost depends on."""

    sizes: dict[str, int]
    dtypes: list[str]
    trained: list[bool]

    @property
    def label(self) -> str:
        floats = dict.fromkeys(each for each in self.dtypes if "float" in each)
        return f"{'×'.join(map(str, self.sizes.values()))} {' and '.join(floats)}"

    def words_for(self, entry: Entry) -> str:
        """As `liger-perf registry measure` reads them."""
        floats = [
            each for each in zip(entry.tensors, self.dtypes, self.trained, strict=True) if each[0] not in entry.integers
        ]
        dtypes = [dtype for _, dtype, _ in floats]
        lists = {
            "others": [str(size) for name, size in self.sizes.items() if name not in (ROWS, WIDTH)],
            "dtype": dtypes if len(set(dtypes)) > 1 else dtypes[:1],
            "frozen": [name for name, _, is_trained in floats if not is_trained],
        }
        listed = (f"{name}={','.join(its)}" for name, its in lists.items() if its)
        return " ".join([entry.name, f"{ROWS}={self.sizes[ROWS]}", f"{WIDTH}={self.sizes[WIDTH]}", *listed])

    def is_like(self, other: "Shape") -> bool:
        """The same but for its rows, which are within a factor of two."""
        alike = [(each.sizes | {ROWS: 0}, each.dtypes, each.trained) for each in (self, other)]
        return alike[0] == alike[1] and 0.5 <= self.sizes[ROWS] / other.sizes[ROWS] <= 2


@dataclass(frozen=True)
class Cost:
    """Of forward plus backward."""

    gpu_us: float
    host_us: float
    peak_bytes: int


@dataclass(frozen=True)
class Layout:
    """What a kernel does with tensors, which the compiler has to be told."""

    # The output, and then what is kept for backward besides the inputs: each with its axes and dtype.
    made: list[tuple[Axes, str]]
    # For each saved tensor: an input's name, a place in `made`, or None.
    saved: list[str | int | None]
    # What forward and backward write over: as in `saved`, or "upstream".
    spoilt_by_forward: list[str]
    spoilt_by_backward: list[str | int]
    # A mean over no labels is NaN by the definition, whatever the kernel makes of it.
    is_nan_without_labels: bool = False
    # The inputs in which it can't take a mask of minus infinity, and so gets a finite one.
    floored: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Measurement:
    entry: str
    device: str
    toolchain: str
    shape: Shape
    layout: Layout
    # None in a dry run.
    kernel: Cost | None = None
    inductor: Cost | None = None
    bytes_per_us: float = 0.0
    # How it strays from its definition in this call, which then has no costs.
    fault: str = ""

    @classmethod
    def read(cls, fields: dict[str, Any]) -> "Measurement":
        costs = {name: fields[name] and Cost(**fields[name]) for name in ("kernel", "inductor")}
        nested: dict[str, Any] = {"shape": Shape(**fields["shape"]), "layout": Layout(**fields["layout"]), **costs}
        return cls(**fields | nested)


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "liger-perf"
    return Path(os.environ.get("LIGER_PERF_CACHE") or default).absolute()


def default_folder() -> Path:
    return Path(os.environ.get("LIGER_PERF_REGISTRY") or cache_folder() / "registry")


def sealed(record: Entry | Measurement) -> dict[str, Any]:
    content = asdict(record)
    return {"version": VERSION, "kind": type(record).__name__, "sha256": _hash(content), "content": content}


def exported(records: Iterable[Entry | Measurement]) -> str:
    return json.dumps(list(map(sealed, records)), indent=1)


def unsealed(stored: Any) -> Entry | Measurement:
    try:
        if stored["version"] != VERSION:
            raise DamagedError(
                f"It has version {stored['version']} of the format, and this liger-perf reads {VERSION}."
            )
        if stored["sha256"] != _hash(stored["content"]):
            raise DamagedError("It was changed after it was verified.")
        return Entry(**stored["content"]) if stored["kind"] == Entry.__name__ else Measurement.read(stored["content"])
    except (KeyError, TypeError) as error:
        raise DamagedError("It is no record of a registry.") from error


@dataclass
class Contents:
    # By digest.
    entries: dict[str, Entry] = field(default_factory=dict)
    measurements: list[Measurement] = field(default_factory=list)
    # Of the files that were left out.
    problems: list[str] = field(default_factory=list)

    @property
    def records(self) -> Iterator[Entry | Measurement]:
        yield from self.entries.values()
        yield from self.measurements


@dataclass(frozen=True)
class Registry:
    folder: Path = field(default_factory=default_folder)

    def read(self) -> Contents:
        found = Contents()
        for file in sorted(self.folder.glob("*/*.json")):
            try:
                record = unsealed(json.loads(file.read_bytes()))
            except (DamagedError, OSError, ValueError, RecursionError) as error:
                found.problems.append(f"`{file}` is left out, and can be deleted. {error}")
                continue
            if isinstance(record, Entry):
                found.entries[record.digest] = record
            else:
                found.measurements.append(record)
        found.measurements = [each for each in found.measurements if each.entry in found.entries]
        return found

    def folder_of(self, digest: str) -> Path:
        """An imported record's text must not become a path."""
        return self.folder / "".join(filter(str.isalnum, digest))[:16]

    def file_of(self, record: Entry | Measurement) -> Path:
        if isinstance(record, Entry):
            return self.folder_of(record.digest) / "entry.json"
        return (
            self.folder_of(record.entry) / f"{_hash([record.device, record.toolchain, asdict(record.shape)])[:16]}.json"
        )

    def add(self, record: Entry | Measurement) -> None:
        """A measurement takes the place of an earlier one of the same call."""
        (file := self.file_of(record)).parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=file.parent, suffix=".part", delete=False) as part:
            json.dump(sealed(record), part, indent=1)
        Path(part.name).chmod(0o644)
        Path(part.name).replace(file)


def _hash(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()
