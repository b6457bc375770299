"""Imports modules of the checkout, and says which of them fail."""

import importlib
from types import ModuleType

from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.toolchain.failures import describe
from liger_perf_runners.child.verification.playing.probing import Marks
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.coverage.probes import probed
from liger_perf_workflows.lab.experiments import ImportFailure, ImportModules, Imports
from liger_perf_workflows.liger.paths import PACKAGE


def import_modules(experiment: ImportModules, task: ChildTask) -> Imports:
    marks, failures = Marks(experiment.places, None), list[ImportFailure]()
    Version(task, None, experiment.patch and probed(experiment.patch, experiment.places, False, None))
    offered: dict[str, list[str]] = {}
    for name in experiment.modules:
        try:
            module = importlib.import_module(name)
        except (Exception, SystemExit) as error:
            failures.append(_failure(name, name, error))
            continue
        offered[name] = sorted({*getattr(module, "__all__", ()), *_public_names(module)})
        for exported in getattr(module, "__all__", ()):
            try:
                getattr(module, exported)
            except Exception as error:
                failures.append(_failure(name, f"{name}.{exported}", error))
    return Imports(failures=failures, offered=offered, reached=sorted(marks.take()))


def _public_names(module: ModuleType) -> list[str]:
    """A package offers what it imports too."""
    homes = {name: str(getattr(its, "__module__", "")) for name, its in vars(module).items() if name[0] != "_"}
    is_a_package = hasattr(module, "__path__")
    return [
        name for name, home in homes.items() if (home.startswith(PACKAGE) if is_a_package else home == module.__name__)
    ]


def _failure(module: str, name: str, error: BaseException) -> ImportFailure:
    # Liger wraps them in errors of its own, at each layer.
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    missing = [each.name for each in chain if isinstance(each, ImportError)]
    return ImportFailure(
        module=module,
        name=name,
        cause=describe(error),
        lacks_a_library=any(each and not each.startswith(PACKAGE) for each in missing),
        is_declined=len(missing) == len(chain) and not any(missing),
    )
