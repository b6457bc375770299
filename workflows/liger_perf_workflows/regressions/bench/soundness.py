"""Whether a head's package holds together: it imports, and each name that it uses is defined."""

from dataclasses import dataclass, field

from liger_perf_workflows.lab.experiments import ImportModules
from liger_perf_workflows.lab.protocol import ExperimentFailed, Lab
from liger_perf_workflows.liger.paths import PACKAGE, PACKAGE_FOLDER, module_of
from liger_perf_workflows.regressions.bench.scope import Scope


@dataclass
class Soundness:
    faults: list[str] = field(default_factory=list)
    # By path: why it can't be imported here, through no fault of the head's.
    unimportable: dict[str, str] = field(default_factory=dict)
    # The names that users could import at the base, and no longer can.
    withdrawn: list[str] = field(default_factory=list)
    # The places that importing runs.
    reached: list[int] = field(default_factory=list)


def soundness(scope: Scope, base_lab: Lab, head_lab: Lab) -> Soundness:
    found = Soundness([f"{each}." for each in base_lab.undefined_names(scope.code)])
    found.faults += [f"`{path}` imports `{name}`, which is gone." for path, name in scope.head.lost_since(scope.base)]
    packages = [path for path in scope.head.files("*/__init__.py") if path.count("/") <= PACKAGE_FOLDER.count("/") + 2]
    changed = [path for path in scope.code.files if path in scope.head.by_path and path not in scope.out_of_reach]
    paths = {module_of(path): path for path in (*sorted(packages, key=len), *changed)}
    places = {number: place for number, place in enumerate(scope.places) if not (place.is_removed or place.in_kernel)}
    importing = ImportModules(modules=list(paths))
    try:
        at_head = head_lab.run(importing)
        old = [module for module, path in paths.items() if path in scope.base.by_path]
        at_base = base_lab.run(importing.model_copy(update={"modules": old}))
        found.reached = head_lab.run(importing.model_copy(update={"patch": scope.patch, "places": places})).reached
    except ExperimentFailed as failure:
        base_lab.run(importing.model_copy(update={"modules": [PACKAGE, f"{PACKAGE}.ops"]}))
        found.faults.append(f"Importing `{PACKAGE}` ends the process. {failure}")
        return found
    for module in (each for each in at_base.offered.keys() & at_head.offered.keys() if _is_for_users(paths[each])):
        found.withdrawn += [
            f"{module}.{name}" for name in at_base.offered[module] if name not in at_head.offered[module]
        ]
    known = {each.name for each in at_base.failures}
    for each in at_head.failures:
        is_optional = each.lacks_a_library or (each.is_declined and each.module not in old)
        if each.name not in known and not is_optional:
            found.faults.append(f"`{each.name}` can't be imported. {each.cause}")
        elif each.name not in known or (each.name == each.module and paths[each.module] in changed):
            found.unimportable.setdefault(paths[each.module], f"It can't be imported on this runner. {each.cause}")
    return found


def _is_for_users(path: str) -> bool:
    """The packages at the top, and the wrappers. A kernel's file has helpers without an underscore."""
    depth = path.count("/") - PACKAGE_FOLDER.count("/")
    return depth <= 2 and (path.endswith("/__init__.py") or path.startswith(f"{PACKAGE_FOLDER}/transformers/"))
