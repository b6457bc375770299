"""Runs the host's code of the original and a variant as on other GPUs, and compiles what they launch there."""

import hashlib
import re
from dataclasses import dataclass, field
from typing import Any

import torch

from liger_perf_runners.child.ops.calls import Inputs
from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.toolchain.compiler import Compiler, Specialization, fill_cache
from liger_perf_runners.child.toolchain.failures import describe
from liger_perf_runners.child.toolchain.launch_hooks import constants_of, watching
from liger_perf_runners.child.toolchain.shapes_only import ShapesOnly
from liger_perf_runners.child.toolchain.simulated_gpu import simulate
from liger_perf_runners.child.toolchain.torch_internals import TorchDispatchMode, tree_leaves
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.judging.portability.targets import TARGETS
from liger_perf_workflows.lab.experiments import Build, BuildFor, Builds, Step

_OPCODE = re.compile(r"(?m)^[ \t]+(?:@!?%\w+ +)?([a-z][\w.:]*)\s")


@dataclass(frozen=True)
class _Launch:
    wanted: Specialization
    grid: tuple[int, ...]
    bytes: int
    # Of launches that are alike in this, the one with the largest blocks needs most.
    settings: str
    size: int


@dataclass
class _Call:
    steps: list[_Launch | Step] = field(default_factory=list)
    failure: str = ""

    @property
    def launches(self) -> list[_Launch]:
        return [step for step in self.steps if isinstance(step, _Launch)]


def build_for(experiment: BuildFor, task: ChildTask) -> Builds:
    targets = [_Target(name, cases, experiment, task) for name, cases in experiment.cases_by_target.items()]
    fill_cache([(each.compiler, wanted) for each in targets for wanted in each.to_compile(experiment.compare_code)])
    return Builds(builds=[build for each in targets for build in each.builds(experiment.compare_code)])


class _Target:
    def __init__(self, name: str, cases: list[Case], experiment: BuildFor, task: ChildTask) -> None:
        self._name, self.compiler = name, Compiler(TARGETS[name])
        simulate(TARGETS[name], interpreted=False)
        task = task.model_copy(update={"simulated": TARGETS[name]})
        before, after = (Version(task, experiment.kernel, patch) for patch in (None, experiment.patch))
        calls = [
            (case, _Call() if experiment.is_new else self._call(case, before), self._call(case, after))
            for case in cases
        ]
        # A shape that the original refuses is no concern of the variant's.
        self._calls = [(case, original, variant) for case, original, variant in calls if not original.failure]
        # Compiling every launch would take minutes.
        heaviest: dict[str, tuple[_Launch, _Call]] = {}
        for _, original, variant in self._calls:
            known = {launch.wanted.key for launch in original.launches}
            for launch in (each for each in variant.launches if each.wanted.key not in known):
                if launch.settings not in heaviest or launch.size > heaviest[launch.settings][0].size:
                    heaviest[launch.settings] = launch, original
        self._heaviest = {launch.wanted.key: (launch, original) for launch, original in heaviest.values()}

    def to_compile(self, with_originals: bool) -> list[Specialization]:
        own = [launch.wanted for launch, _ in self._heaviest.values()]
        return own + [each.wanted for _, call in self._heaviest.values() for each in call.launches if with_originals]

    def builds(self, compare_code: bool) -> list[Build]:
        builds = []
        for case, original, variant in self._calls:
            compiled = [launch for launch in variant.launches if launch.wanted.key in self._heaviest]
            fault = variant.failure or next(filter(None, map(self._fault, compiled)), "")
            if fault and any(map(self._fault, original.launches)):
                continue
            # Where the kernels differ, only a case whose launches were all compiled can be compared.
            keys = {launch.wanted.key for launch in original.launches} | self._heaviest.keys()
            is_known = all(launch.wanted.key in keys for launch in variant.launches)
            if fault or (compare_code and (compiled or is_known)):
                steps = (
                    {}
                    if fault
                    else {"original": self._steps(original, compiled), "variant": self._steps(variant, compiled)}
                )
                builds.append(Build(target=self._name, label=case.label, fault=fault, **steps))
        return builds

    def _fault(self, launch: _Launch) -> str:
        try:
            self.compiler.check_launch(launch.wanted, launch.grid)
        except Exception as error:
            return describe(error)
        return ""

    def _steps(self, call: _Call, compiled: list[_Launch]) -> list[Step]:
        names = {launch.wanted.source.name for launch in compiled}

        def step(launch: _Launch) -> Step:
            name, options = launch.wanted.source.name, launch.wanted.options
            code = _OPCODE.findall(self.compiler.assembly(launch.wanted)) if name in names else []
            digest = hashlib.sha256(repr((code, launch.grid, options.num_warps)).encode()).hexdigest()
            return Step(name=name, bytes=launch.bytes, code=digest)

        return [step(each) if isinstance(each, _Launch) else each for each in call.steps]

    def _call(self, case: Case, version: Version) -> _Call:
        call, log = _Call(), _PytorchSteps()

        def note(kernel: Any, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
            wanted, bound = self.compiler.specialize(kernel, args, kwargs)
            constants = {name: bound[name] for name in constants_of(kernel)}
            blocks = {name: its for name, its in constants.items() if type(its) is int and its >= 64}
            others = {
                name: its for name, its in constants.items() if name not in blocks and "dtype" not in name.lower()
            }
            tensors = [each for each in bound.values() if torch.is_tensor(each)]
            dtypes = [each.dtype for each in tensors[:1]]
            settings = repr((kernel.__name__, wanted.options.num_warps, wanted.options.num_stages, others, dtypes))
            sizes = (*(grid(bound) if callable(grid) else grid), 1, 1)[:3]
            log.steps.append(_Launch(wanted, sizes, _bytes(tensors), settings, max(blocks.values(), default=0)))
            return False

        try:
            with watching(note), ShapesOnly():  # type: ignore[no-untyped-call]
                ready = Inputs(case, "cpu", version, filled=False).call(version)
                log.steps = call.steps
                with log:
                    ready.run()
        except Exception as error:
            call.failure = describe(error)
        return call


class _PytorchSteps(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.steps: list[_Launch | Step] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if not func.is_view and "empty" not in func.__name__:
            self.steps.append(
                Step(name=func.overloadpacket.__name__, bytes=_bytes(tree_leaves((args, kwargs, result))))
            )
        return result


def _bytes(values: list[Any]) -> int:
    return sum(each.nbytes for each in values if torch.is_tensor(each))
