"""Follows names through Liger's package: what a kernel runs, and so which kernels a change reaches."""

import functools
import re
from collections.abc import Collection, Iterable, Iterator

from liger_perf_workflows.liger.paths import PACKAGE, PACKAGE_FILES, Texts, Tree, locate
from liger_perf_workflows.liger.top_level_names import EFFECTS, Definition, definitions_in
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Refusal

# A file, and a name at its top level.
Name = tuple[str, str]

# A module may have more names than it shows.
_OPEN_ENDED = re.compile(r"(?m)^def __getattr__|import \*")


class Package(Texts):
    @classmethod
    def of(cls, tree: Tree) -> "Package":
        sources = {}
        for path in tree.files(PACKAGE_FILES):
            try:
                sources[path] = tree.read(path)
            except (UnicodeDecodeError, OSError):
                raise Refusal(f"`{path}` is not a file of UTF-8 text.") from None
        return cls(sources)

    def with_patch(self, patch: Patch) -> "Package":
        return Package({path: text for path, text in self.by_path.items() if path not in patch.files} | patch.sources)

    def definitions(self, path: str) -> dict[str, Definition]:
        return definitions_in(path, self.by_path[path]) if path in self.by_path else {}

    def meaning(self, name: Name) -> str | None:
        definition = self.definitions(name[0]).get(name[1])
        return definition.meaning if definition else None

    def names_in(self, *paths: str) -> list[Name]:
        return [(path, name) for path in paths for name in self.definitions(path)]

    def run_by(self, kernel: str) -> set[Name]:
        return self.reached_from(self.names_in(*locate(kernel, self).own))

    def reached_from(self, names: Iterable[Name], without: Collection[Name] = ()) -> set[Name]:
        """These, and all that they refer to or dispatch to, however many steps away."""
        found, waiting = set(), list(names)
        while waiting:
            if (name := waiting.pop()) not in found and name not in without:
                found.add(name)
                waiting += self._used_by(name)
        return found

    def users_of(self, name: Name) -> list[Name]:
        """The definitions that name it themselves, and are more than an import."""
        naming = self.names_in(*(path for path, text in self.by_path.items() if name[1] in text))
        return [
            (path, user)
            for path, user in naming
            if any(read.partition(".")[0] == name[1] for read in self.definitions(path)[user].reads)
            if name in self.reached_from([(path, name[1])])
        ]

    def changed_in(self, other: "Package") -> set[Name]:
        """The names that mean something else there, or that only one of the two has."""
        paths = [path for path in {*self.by_path, *other.by_path} if self.by_path.get(path) != other.by_path.get(path)]
        names = {*self.names_in(*paths), *other.names_in(*paths)}
        return {name for name in names if self.meaning(name) != other.meaning(name)}

    def lost_since(self, earlier: "Package") -> list[tuple[str, str]]:
        """Each file with a name that it imports, which the earlier package had and this one lacks."""
        imported = {
            (path, full) for path in self.by_path for each in self.definitions(path).values() for full in each.imports
        }
        return sorted((path, full) for path, full in imported if earlier._has(full) and not self._has(full))

    def _has(self, full_name: str) -> bool:
        for path, name in self._find(full_name, whole=False)[:1]:
            return name in (EFFECTS, *self.definitions(path)) or bool(_OPEN_ENDED.search(self.by_path[path]))
        return False

    def _used_by(self, name: Name) -> Iterator[Name]:
        path, defined = name[0], self.definitions(name[0])
        definition = defined.get(name[1], Definition())
        # What a package's file does on import would otherwise be part of every name that it passes on.
        if not path.endswith("__init__.py") or (name[1] in defined and not definition.stands_for):
            yield path, EFFECTS
        for full_name in definition.imports:
            yield from self._find(full_name, whole=not definition.stands_for)
        for read in definition.reads:
            first, dot, rest = read.partition(".")
            if first in defined:
                yield path, first
                yield from (each for meant in defined[first].stands_for for each in self._find(meant + dot + rest))
        for op in definition.dispatches:
            yield from self._registered.get(op, ())

    def _find(self, full_name: str, whole: bool = True) -> list[Name]:
        """A module stands for all of its names, or without `whole` for what importing it does."""
        parts = full_name.split(".")
        for length in range(len(parts), 0, -1) if parts[0] == PACKAGE else ():
            stem = "/".join(["src", *parts[:length]])
            for path in (each for each in (f"{stem}/__init__.py", f"{stem}.py") if each in self.by_path):
                if parts[length:] not in ([], ["*"]):
                    return [(path, parts[length])]
                return self.names_in(path) if whole or parts[length:] else [(path, EFFECTS)]
        return []

    @functools.cached_property
    def _registered(self) -> dict[str, list[Name]]:
        found: dict[str, list[Name]] = {}
        for path, name in self.names_in(*(path for path, text in self.by_path.items() if "nvidia-triton" in text)):
            for op in self.definitions(path)[name].registers:
                found.setdefault(op, []).append((path, name))
        return found
