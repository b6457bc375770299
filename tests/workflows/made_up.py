"""A lab whose GPU behaves as a test says, for the rules that only timings can trigger."""

import json
import random
from dataclasses import dataclass, field

from liger_perf_workflows.cases.case import Case, Casebook, ScriptCases, TensorSpec
from liger_perf_workflows.judging.calls.timed_shapes import choose_shapes
from liger_perf_workflows.lab import experiments
from liger_perf_workflows.lab.machine import Ceilings, Machine
from liger_perf_workflows.lab.protocol import ExperimentFailed, StyleFailed
from liger_perf_workflows.lab.readings import CaseTrace, Measurement, Measurements, Reading, Traces, Work
from liger_perf_workflows.liger.paths import Texts, kernel_file, locate
from liger_perf_workflows.optimize import conclusions
from liger_perf_workflows.optimize.finalize import finalize
from liger_perf_workflows.optimize.search import search
from liger_perf_workflows.patch import FileChange, Patch
from liger_perf_workflows.request import Pass, Request
from liger_perf_workflows.search.records import Comparison, Profile, Variant
from liger_perf_workflows.workflow import Approval, StageContext
from liger_perf_workflows.workspace import Workspace

MACHINE = Machine(
    gpu="NVIDIA H100",
    capability=(9, 0),
    multiprocessors=132,
    threads_per_multiprocessor=2048,
    shared_bytes_per_multiprocessor=233472,
    liger_arch="hopper",
)
FILE = kernel_file("gain")
# Inside a function, since what runs on import needs no proof that it ran.
OPENING = "def told(): "
SOURCE = OPENING + "{}\n"
OTHER_WIDTH = 8192
PASS_US = 100


def script_file(kernel):
    return locate(kernel, Texts({})).script


def gate_file(kernel):
    return locate(kernel, Texts({})).tests


def case(rows, width, origin="script", dtype="bfloat16"):
    tensors = [TensorSpec(shape=shape, dtype=dtype, requires_grad=True) for shape in [(rows, width), (width,)]]
    return Case(op="GainFunction", args=(*tensors, 1e-6), origin=origin)


CASEBOOK = Casebook(
    script=ScriptCases(
        own=[case(1024, 4096), case(4096, 4096), case(8192, 4096)],
        by_model={"big_model": [case(2048, OTHER_WIDTH, "big_model")]},
        axes={"hidden_size": "width", "seq_len": "rows"},
        other_sizes={"bsz": 1},
    ),
    tests=[],
)


def reading(forward=1.0, backward=1.0, host=1.0, memory=1.0, noise=0.001, rng=random):
    """Each argument multiplies the original's figure."""

    def samples(level):
        return [level * rng.lognormvariate(0, noise) for _ in range(24)]

    return Reading(
        forward_us=samples(PASS_US * forward),
        backward_us=samples(PASS_US * backward),
        host_us=samples(150 * host),
        peak_bytes=int(2**27 * memory),
    )


@dataclass
class MadeUpLab:
    """A variant's source is JSON that says how it behaves: arguments of `reading`, and these.

    `other`: the same for the shape outside the regime alone. `once`: the same for its first measurement alone.
    `wrong`: "smoke" or "stress". `unreached`, `crashes`, `ugly`, `strays`: true.
    """

    share_of_limit: float = 0.5
    test_runs: dict = field(default_factory=dict)
    commit: str = "abc123"
    isolation_warning = ""
    original_strays = False
    runs_untrusted_code = True
    script_runs: str = "none"
    gpu: Machine = MACHINE
    asked: list = field(default_factory=list)
    rng: random.Random = field(default_factory=lambda: random.Random(0))

    def files(self, pattern):
        return Texts(dict.fromkeys([FILE, script_file("gain"), gate_file("gain")], SOURCE)).files(pattern)

    def undefined_names(self, patch):
        return []

    def read(self, path):
        return SOURCE

    def machine(self, kernel):
        return self.gpu

    def restyle(self, patch):
        if behaviour(patch).get("ugly"):
            raise StyleFailed("The style check fails even after ruff's fixes: F821")
        return patch

    def run(self, experiment):
        self.asked.append(experiment)
        return getattr(self, f"_{type(experiment).__name__}")(experiment)

    def _Trace(self, experiment):
        work = Work(bytes_moved=int(PASS_US * self.share_of_limit * 1e6), operations=0)
        both = {Pass.FORWARD: work, Pass.BACKWARD: work}
        traces = [CaseTrace(case=each, reading=reading(rng=self.rng), work=both) for each in experiment.cases]
        return Traces(cases=traces, ceilings=Ceilings(bytes_per_us=1e6, operations_per_us=1e9))

    def _Measure(self, experiment):
        if experiment.patch is None:
            return self._peers(experiment)
        told = behaviour(experiment.patch)
        if told.get("crashes"):
            raise ExperimentFailed("The process was killed by SIGSEGV")
        first = [type(each) for each in self.asked if each.patch == experiment.patch].count(type(experiment)) == 1
        everywhere = {name: told[name] for name in ("forward", "backward", "host", "memory", "noise") if name in told}
        everywhere |= told.get("once", {}) if first else {}

        def measure(each):
            own = everywhere | (told.get("other", {}) if each.width == OTHER_WIDTH else {})
            original, control = reading(rng=self.rng), reading(rng=self.rng)
            return Measurement(case=each, original=original, control=control, variant=reading(**own, rng=self.rng))

        return Measurements(cases=[measure(each) for each in experiment.cases])

    def _peers(self, experiment):
        own = {name: reading(rng=self.rng) for name in ("original", "control", "variant")}
        own["peer"] = reading(forward=2, backward=4, memory=1.5, rng=self.rng)
        own["compiled"] = reading(forward=0.8, backward=0.8, rng=self.rng) if experiment.compiled_peer else None
        return Measurements(cases=[Measurement(case=each, **own) for each in experiment.cases])

    def _Verify(self, experiment):
        told = behaviour(experiment.patch)
        wrong = told.get("wrong") == "smoke" or (told.get("wrong") == "stress" and len(experiment.cases) > 1)
        faults = ["it overwrites `x`, which the original leaves alone"] * wrong
        reached = [] if told.get("unreached") else list(experiment.places)
        checks = [experiments.CaseCheck(case=each, faults=faults, reached=reached) for each in experiment.cases]
        return experiments.Evidence(cases=checks)

    def _PreviewCases(self, experiment):
        return experiments.Previews(cases=[None] * len(experiment.cases))

    def _BuildFor(self, experiment):
        return experiments.Builds(builds=[])

    def _Sanitize(self, experiment):
        faulty = behaviour(experiment.patch).get("strays") if experiment.patch else self.original_strays
        return experiments.Sanitized(fault="Invalid __global__ read of size 2 bytes in `_gain`" * bool(faulty))

    def _RunTests(self, experiment):
        key = ("variant" if experiment.patch else "original") + (
            " alone" if experiment.alone and experiment.patch else ""
        )
        passed, failed = self.test_runs.get(key, (["test_a"], {}))
        return experiments.GateRun(passed=passed, failed=failed, skipped=0, expected_failures=0)

    def _RunScript(self, experiment):
        return experiments.ScriptRun(csv="kernel_provider\nliger\n")


def behaviour(patch):
    return json.loads(next(iter(patch.sources.values()), SOURCE).removeprefix(OPENING))


@dataclass
class Offers:
    behaviours: list
    name: str = "made-up proposer"

    def propose(self, lab, notebook):
        for told in self.behaviours:
            source = json.dumps(told | {"name": notebook.next_name}, indent=told.get("indent"))
            patch = Patch(files={told.get("path", FILE): FileChange(before=SOURCE, after=f"{OPENING}{source}\n")})
            technique = told.get("technique", "an idea")
            yield Variant(
                name=notebook.next_name, proposer=self.name, technique=technique, hypothesis="It helps.", patch=patch
            )


class Unwatched:
    def step(self, doing, done, total):
        pass

    def saved(self):
        pass


class Job:
    def __init__(self, folder, lab=None, **options):
        self.request = Request(kernel="gain", **options)
        self.workspace, self.lab = Workspace(folder), lab or MadeUpLab()
        shapes = choose_shapes(CASEBOOK, self.request)
        traces = self.lab.run(experiments.Trace(kernel="gain", cases=shapes.every))
        parts = {"casebook": CASEBOOK, "shapes": shapes, "traces": traces, "counters": experiments.Counters()}
        self.workspace.save("profile", Profile(commit="abc123", machine=MACHINE, tier="reduction", **parts))

    def search(self, *offers, observer=None, **context):
        """Each argument is a proposer, or one variant's behaviour. Keywords go to the stage's context."""
        proposers = offers if offers and isinstance(offers[0], Offers) else [Offers(list(offers))]
        search(StageContext(self.request, self.workspace, self.lab, observer or Unwatched(), **context), proposers)
        self.comparison = self.workspace.load("comparison", Comparison)
        self.outcome = conclusions.after_search(self.request, self.workspace)
        return self

    def finalize(self, digest=None):
        choice = self.outcome.choices[0]
        approval = Approval(variant=choice.variant, digest=digest or choice.patch.digest)
        finalize(StageContext(self.request, self.workspace, self.lab, Unwatched(), approval))
        return conclusions.after_finalize(self.request, self.workspace)

    @property
    def offered(self):
        return [choice.variant for choice in self.outcome.choices]
