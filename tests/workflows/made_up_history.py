"""A branch whose commits behave as a test says, for the rules that only timings can trigger."""

import ast
import hashlib
import random
from contextlib import nullcontext
from dataclasses import dataclass

from fixtures.made_up import CASEBOOK, FILE, MACHINE, OTHER_WIDTH, Unwatched, gate_file, reading, script_file
from liger_perf_workflows.catalog import WORKFLOWS
from liger_perf_workflows.lab import experiments
from liger_perf_workflows.lab.experiments import Baseline, Difference
from liger_perf_workflows.lab.protocol import ExperimentFailed
from liger_perf_workflows.lab.readings import Measurement, Measurements
from liger_perf_workflows.liger.paths import Texts
from liger_perf_workflows.regressions.check_state import Watch
from liger_perf_workflows.regressions.records import Bench, Bisect, Check
from liger_perf_workflows.regressions.requests import BenchRequest, BisectRequest, KernelsRequest, Span
from liger_perf_workflows.workflow import StageContext
from liger_perf_workflows.workspace import Workspace

SOURCE = "TOLD = {told!r}\nclass GainFunction(Function):\n    def forward(ctx, {arguments}): return TOLD\n"


class Branch:
    """A commit's behaviour is arguments of `reading`, and these.

    `other`, `compiled`, `once`: the same for the widest shape, under torch.compile, or in one measurement alone.
    `wrong`, `less_exact`, `fixes`, `changes`, `crashes`: true. `failing`: its failing tests.
    """

    def __init__(self, folder, seed=0, noise=0.002):
        self.folder, self.rng, self.noise = folder, random.Random(seed), noise
        self.commits, self.files, self.asked, self.untrusted = [], {}, [], []
        self.machine, self.toolchain_factor, self.watch = MACHINE.model_copy(update={"torch": "2.11"}), 1, Watch()
        self.commit()

    def commit(self, arguments="x, w, eps", extra=(), **told):
        sha = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        source = SOURCE.format(told=told, arguments=arguments)
        self.files[sha] = {FILE: source, script_file("gain"): "", gate_file("gain"): "", **dict(extra)}
        self.commits.append(sha)
        return sha

    def bench(self, **options):
        span = Span(commits=[self.commits[0], self.commits[-1]], **options)
        return self.run("bench", self.commits[0], BenchRequest(span=span), Bench)

    def bisect(self):
        return self.run(
            "bisect", self.commits[0], BisectRequest(kernel="gain", span=Span(commits=self.commits)), Bisect
        )

    def check(self):
        watch = self.watch.model_copy(update={"baseline": self.commits[0]})
        request = KernelsRequest(span=Span(commits=self.commits, watch=watch))
        result = self.run("check", self.commits[-1], request, Check)
        self.watch = result.watch
        return result

    def run(self, workflow, commit, request, kind):
        (stage,), workspace = WORKFLOWS[workflow].stages, Workspace(self.folder)
        self.asked.clear()
        stage.run(StageContext(request, workspace, MadeUpLab(self, commit), Unwatched()))
        outcome = stage.conclude(request, workspace)
        assert all((self.folder / image).read_bytes().startswith(b"\x89PNG") for image in outcome.images)
        self.message = outcome.message
        return workspace.load(workflow, kind)

    @property
    def measurements(self):
        return [each for each in self.asked if isinstance(each, experiments.Measure)]


@dataclass
class MadeUpLab:
    branch: Branch
    commit: str
    isolation_warning = ""

    def files(self, pattern):
        return Texts(self.branch.files[self.commit]).files(pattern)

    def read(self, path):
        return self.branch.files[self.commit][path]

    def undefined_names(self, patch):
        return []

    def at(self, commit, trusted=True):
        self.branch.untrusted += [commit] * (not trusted)
        return nullcontext(MadeUpLab(self.branch, commit))

    def machine(self, kernel):
        return self.branch.machine

    def run(self, experiment):
        self.branch.asked.append(experiment)
        return getattr(self, f"_{type(experiment).__name__}")(experiment)

    def _told(self, patch=None):
        source = patch.sources.get(FILE) if patch else None
        return ast.literal_eval((source or self.read(FILE)).partition("\n")[0].removeprefix("TOLD = "))

    def _RecordScript(self, experiment):
        return CASEBOOK.script

    def _RecordTests(self, experiment):
        return experiments.RecordedCalls(cases=[])

    def _Verify(self, experiment):
        faults = ["output 0 is off"] * bool(self._told(experiment.patch).get("wrong"))
        lapses = [Difference(subject="output 0", text="output 0 differs from run to run by 2e-06")] * bool(
            self._told(experiment.patch).get("less_exact")
        )
        found = {"faults": faults, "lapses": lapses, "reached": list(experiment.places)}
        found |= {
            kind: [Difference(subject="output 0", text="output 0 differs")]
            for kind in ("fixes", "changes")
            if self._told(experiment.patch).get(kind)
        }
        if experiment.baseline is Baseline.PYTORCH:
            found = {"original_failure": "no PyTorch version knows this call"}
        return experiments.Evidence(cases=[experiments.CaseCheck(case=each, **found) for each in experiment.cases])

    def _ImportModules(self, experiment):
        return experiments.Imports(failures=[], reached=[])

    def _RunTests(self, experiment):
        failed = dict.fromkeys(self._told().get("failing", []), "AssertionError")
        return experiments.GateRun(
            passed=["test_a"], failed=failed, skipped=0, expected_failures=0, reached=list(experiment.places)
        )

    def _Measure(self, experiment):
        base, head = self._told(), self._told(experiment.patch)
        if head.get("crashes"):
            raise ExperimentFailed("The process was killed by SIGSEGV")

        def measure(case):
            versions = {"original": base, "control": base, "variant": head}
            return Measurement(case=case, **{name: self._reading(told, case) for name, told in versions.items()})

        return Measurements(cases=list(map(measure, experiment.cases)))

    def _reading(self, told, case):
        applies = {
            "other": case.width == OTHER_WIDTH,
            "compiled": case.is_compiled,
            "once": len(self.branch.measurements) == 1,
        }
        figures = {"noise": self.branch.noise} | told
        for name in filter(applies.get, applies):
            figures |= told.get(name, {})
        figures["forward"] = figures.get("forward", 1) * self.branch.toolchain_factor
        names = ("forward", "backward", "host", "memory", "noise")
        return reading(**{name: figures[name] for name in names if name in figures}, rng=self.branch.rng)
