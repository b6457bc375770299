"""What `bench` has to run for a change, and which of its files nothing here can run. It only reads the sources."""

import ast
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from liger_perf_workflows.coverage.places import Place, places_of
from liger_perf_workflows.coverage.statements import is_kernel
from liger_perf_workflows.liger.affected_kernels import Change
from liger_perf_workflows.liger.name_graph import Name, Package
from liger_perf_workflows.liger.patched_models import patch_functions
from liger_perf_workflows.liger.paths import MONKEY_PATCH, PACKAGE_FOLDER, TYPE_MAP, kernel_names, locate, ops_in
from liger_perf_workflows.liger.top_level_names import EFFECTS
from liger_perf_workflows.options.exemptions import is_exempt
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.regressions.bench.forwards import without_copied_ways
from liger_perf_workflows.regressions.commit_patches import patch_between
from liger_perf_workflows.regressions.requests import Span

# How a backend's package tells Liger's registry what it is for.
_REGISTERED_DEVICES = re.compile(r"""(?m)^register_\w+\([^)]{0,300}?\bdevices?=\(?((?:["']\w+["'],? ?)+)""")


@dataclass(frozen=True)
class Unit:
    """A kernel, or a file of wrappers, helpers or a backend, which is named by its path in the package."""

    name: str
    change: Change
    # The functions and classes that reach the change.
    entries: list[str]
    # All that they run, in either commit.
    runs: set[Name]

    def holds(self, place: Place) -> bool:
        return (place.path, place.owner) in self.runs


@dataclass(frozen=True)
class Scope:
    base: Package
    head: Package
    span: Span
    # These kernels alone are judged then, changed or not.
    named: list[str]

    @property
    def needs_a_runner(self) -> bool:
        return bool(self.named or self.code.files or (self.span.forced and self.units))

    @cached_property
    def patch(self) -> Patch:
        return patch_between(self.base.by_path, self.head.by_path)

    @cached_property
    def exempt(self) -> list[str]:
        return [path for path in self._paths if is_exempt(path, self.span.exempt)]

    @cached_property
    def left_out(self) -> list[str]:
        """The changed files that none of the named kernels runs."""
        used = {path for unit in self._kernels for path, _ in unit.runs} if self.named else self._paths
        return [path for path in self._paths if path not in used and path not in self.exempt]

    @cached_property
    def code(self) -> Patch:
        """The files that are to be judged, less those in which only comments or layout changed."""
        paths = {path for path, _ in self.changed} | (self.base.by_path.keys() ^ self.head.by_path.keys())
        return Patch(files={path: self.patch.files[path] for path in sorted(paths - {*self.exempt, *self.left_out})})

    @cached_property
    def out_of_reach(self) -> dict[str, str]:
        """By path, why nothing here can run it."""
        others = set(self._paths) - {*self.base.by_path, *self.head.by_path, *self.exempt, *self.left_out}
        found = dict.fromkeys(sorted(others), "It is no Python file of the package.")
        devices = {path: self._other_devices(path) for path in self.code.files}
        return found | {path: f"It is code for {its}." for path, its in devices.items() if its}

    @cached_property
    def units(self) -> list[Unit]:
        return self._kernels if self.named else [*self._kernels, *self._modules()]

    @cached_property
    def places(self) -> list[Place]:
        """Tests run at the head alone, so what is removed has to have run only where a kernel's cases can show it."""
        runnable = Patch(files={path: its for path, its in self.code.files.items() if path not in self.out_of_reach})
        return [
            place
            for place in without_copied_ways(places_of(runnable, True, self._as_before), self.base, self.head)
            if not (self.named or place.is_removed) or any(unit.holds(place) for unit in self._kernels)
        ]

    def run_by(self, path: str, names: list[str], without: Collection[Name] = ()) -> set[Name]:
        """In either commit."""
        start = [(path, name) for name in names]
        return {name for each in (self.base, self.head) for name in each.reached_from(start, without)}

    @cached_property
    def _as_before(self) -> list[str]:
        """A new type in the map is judged by its own model, and changes nothing for the map's other readers."""
        before, after = patch_functions(self.base).items(), patch_functions(self.head).items()
        return [TYPE_MAP] * (before < after)

    @cached_property
    def _paths(self) -> list[str]:
        return sorted({*self.span.paths, *self.patch.files})

    @cached_property
    def changed(self) -> set[Name]:
        return {name for name in self.base.changed_in(self.head) if name[0] not in self.exempt}

    @cached_property
    def _kernels(self) -> list[Unit]:
        before = kernel_names(self.base)
        # A file that stays, with its op rewritten or broken, has to be judged.
        after = {*kernel_names(self.head), *(each for each in before if locate(each, self.head).own)}
        suspects = self.changed | self._meddled_with()
        if self.span.forced:
            suspects |= set(self.head.names_in(*(self.patch.files.keys() - self.exempt)))
        units = []
        for kernel in self.named or sorted({*before, *after}):
            is_old, is_kept = (bool(locate(kernel, each).own) for each in (self.base, self.head))
            change = Change.REMOVED if not is_kept else Change.CHANGED if is_old and kernel in before else Change.NEW
            change = Change.CHANGED if is_old and is_kept and kernel not in after else change
            main = locate(kernel, self.head if is_kept else self.base).main
            ops = list(
                dict.fromkeys(op for each in (self.base, self.head) for op in ops_in(each.by_path.get(main, "")))
            )
            reaching = [op for op in ops if self.run_by(main, [op]) & suspects]
            if reaching or self.named:
                units.append(Unit(kernel, change, reaching or ops, self.run_by(main, reaching or ops)))
        return units

    def _modules(self) -> Iterator[Unit]:
        loose = {name for name in self.changed if not any(name in unit.runs for unit in self._kernels)}
        loose -= {(MONKEY_PATCH, each) for each in self._as_before}
        # A constant or an import has no call of its own: it shows in what uses it.
        kept = (name for name in loose if name[1] and self.base.meaning(name) and self.head.meaning(name))
        users = (user for name in kept if name[1] not in self._callables(name[0]) for user in self.head.users_of(name))
        for path in sorted({path for path, _ in (*loose, *users)}):
            entries = [name for name in self._callables(path) if self.run_by(path, [name]) & loose]
            if entries and not self._other_devices(path) and not is_exempt(path, self.span.exempt):
                change = Change.CHANGED if path in self.base.by_path else Change.NEW
                yield Unit(path.removeprefix(f"{PACKAGE_FOLDER}/"), change, entries, self.run_by(path, entries))

    def _meddled_with(self) -> set[Name]:
        """What a package's changed statements name as it is imported, since they may alter it."""
        packages = [name for name in self.changed if name[1] == EFFECTS and name[0].endswith("__init__.py")]
        return {
            name for name in self.head.reached_from(packages) if name[1] in ops_in(self.head.by_path.get(name[0], ""))
        }

    def _callables(self, path: str) -> list[str]:
        with suppress(SyntaxError, ValueError, RecursionError):
            tops = ast.parse(self.head.by_path.get(path, "")).body
            return [top.name for top in tops if isinstance(top, ast.FunctionDef | ast.ClassDef) and not is_kernel(top)]
        return []

    def _other_devices(self, path: str) -> str:
        for folder in PurePosixPath(path).parents:
            texts = (each.by_path.get(f"{folder}/__init__.py", "") for each in (self.base, self.head))
            if (found := _REGISTERED_DEVICES.search("\n".join(texts))) and "cuda" not in found[1]:
                return " and ".join(f"`{device}`" for device in re.findall(r"\w+", found[1])) + " devices"
        return ""
