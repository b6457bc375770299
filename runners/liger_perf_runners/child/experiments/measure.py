"""Times versions against each other: a variant against the original, or a sweep's trials."""

from contextlib import suppress
from functools import partial
from operator import add

from liger_perf_runners.child.ops.calls import Contender, Inputs
from liger_perf_runners.child.ops.tampering import Seal
from liger_perf_runners.child.ops.versions import Version
from liger_perf_runners.child.pytorch_ops import required_op
from liger_perf_runners.child.timing.code_placement import CodeCopies
from liger_perf_runners.child.timing.fresh_calls import FreshCalls
from liger_perf_runners.child.timing.kept_memory import kept_for_backward
from liger_perf_runners.child.timing.pytorch_providers import COMPILED_PYTORCH, PytorchProviders
from liger_perf_runners.child.timing.session import TimingSession
from liger_perf_runners.child.timing.timer import Samples
from liger_perf_runners.exchange.child_task import ChildTask
from liger_perf_workflows.cases.case import Case
from liger_perf_workflows.cases.definition import PytorchVersion
from liger_perf_workflows.judging.speed.ratios import Ratio, paired
from liger_perf_workflows.lab.experiments import Baseline, Measure, Sweep, SweepReadings
from liger_perf_workflows.lab.readings import Measurement, Measurements, Reading
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import Pass

# A few spilled registers can be worth their occupancy.
_TOLERABLE_SPILL_BYTES = 64
_SURE_WITHIN = 0.004
_HOST_SURE_WITHIN = 0.01
# A slow op starts with a few rounds, which do for a difference of this many times its interval.
_PLAIN_BEYOND = 8
_SHARE_OF_ROUNDS_FOR_A_CLOSE_CALL = 1 / 3


def measure(experiment: Measure, task: ChildTask) -> Measurements:
    kernel = experiment.kernel if experiment.baseline is Baseline.ORIGINAL else None
    timing = TimingSession(task, kernel)
    # A copy of its own, so that it is as cold in the CPU's caches as the variant is.
    control = Version(task, kernel)
    if kernel is None:
        timing.original.stand_in = control.stand_in = partial(required_op, experiment.pytorch or PytorchVersion())
    seal = Seal()
    variant = Version(task, experiment.kernel, experiment.patch)
    versions = {"original": timing.original, "control": control, "variant": variant}
    providers, copies = PytorchProviders(experiment, task, timing.original), CodeCopies()

    def contenders_of(inputs: Inputs) -> dict[str, Contender]:
        return {name: partial(inputs.call, version) for name, version in versions.items()}

    def read_host(case: Case) -> dict[str, Reading]:
        inputs = timing.inputs(case, variant)
        read = partial(timing.read_host, rounds=experiment.rounds, hurried=case in experiment.hurried)
        is_sure = host_is_sure if experiment.sure_of_host else lambda _: True
        readings = read(contenders_of(inputs), compiled=case.is_compiled, is_sure=is_sure)
        for name in ("original", "variant") if kernel and not case.is_compiled else ():
            with timing.running():
                kept = kept_for_backward(case, inputs.call(versions[name]))
            readings[name] = readings[name].model_copy(update={"kept_bytes": kept})
        # Apart, since PyTorch's calls between the versions' double the noise in their host times.
        for name, contender in providers.contenders(inputs).items():
            readings |= read({name: contender}, compiled=case.is_compiled or name == COMPILED_PYTORCH)
        return readings

    def time(case: Case, readings: dict[str, Reading]) -> dict[str, Reading]:
        inputs = timing.inputs(case, variant)
        fresh = {name: FreshCalls(inputs, version) for name, version in versions.items()}
        # torch.compile launches its kernels by handles of its own.
        kernels = {} if case.is_compiled else copies.load(contenders_of(inputs))
        moving = {name: copies.moving(calls, kernels.get(name, [])) for name, calls in fresh.items()}
        rounds = min(experiment.rounds, *(len(each.host_us) for each in readings.values()))
        least = 0 if case in experiment.hurried else experiment.rounds * _SHARE_OF_ROUNDS_FOR_A_CLOSE_CALL
        timed = timing.time(
            moving | providers.contenders(inputs), readings, rounds, _is_sure, partial(has_enough, least)
        )
        if not fresh["variant"].agree_with(timing.original):
            raise Refusal(f"At {case.label}, its results are wrong while it is timed.")
        return timed

    timing.precompile(experiment.cases, contenders_of)
    readings = list(map(read_host, experiment.cases))
    if not timing.dry:
        readings = list(map(time, experiment.cases, readings))
    if replaced := seal.broken():
        raise Refusal(f"It replaces `{replaced[0]}`.")
    pairs, failure = zip(experiment.cases, readings, strict=True), next(iter(providers.failures.values()), "")
    return Measurements(cases=[Measurement(case=case, pytorch_failure=failure, **its) for case, its in pairs])


def sweep(experiment: Sweep, task: ChildTask) -> SweepReadings:
    timing = TimingSession(task, experiment.kernel)
    tunable = Version(task, experiment.kernel, experiment.patch)
    trials = {plan.case.identity: plan.trials for plan in experiment.plans}

    def contenders_of(inputs: Inputs) -> dict[int, Contender]:
        return {trial: partial(inputs.call, tunable, trial) for trial in trials[inputs.case.identity]}

    timing.precompile([plan.case for plan in experiment.plans], contenders_of)
    results = []
    for plan in experiment.plans:
        contenders = contenders_of(timing.inputs(plan.case))
        readings: dict[int, Reading] = {0: timing.inspect(contenders[0])}
        for trial in set(plan.trials) - {0}:
            # Some settings don't compile, or ask for more than the GPU has.
            with suppress(Exception):
                readings[trial] = timing.inspect(contenders[trial])
        if experiment.skip_spills:
            most = max(readings[0].spill_bytes, _TOLERABLE_SPILL_BYTES)
            readings = {trial: reading for trial, reading in readings.items() if reading.spill_bytes <= most}
        results.append(timing.time(contenders, readings, experiment.rounds))
    return SweepReadings(plans=results)


def host_is_sure(host_us: dict[str, list[float]]) -> bool:
    return paired(host_us["original"], host_us["variant"]).margin <= _HOST_SURE_WITHIN


def has_enough(rounds: float, samples: dict[str, Samples]) -> bool:
    control, variant = _ratios(samples)
    is_plain = abs(variant.log) > _PLAIN_BEYOND * (variant.margin + abs(control.log))
    return is_plain or len(samples["variant"].totals(Pass.FORWARD)) >= rounds


def _is_sure(samples: dict[str, Samples]) -> bool:
    """By the interval's width alone: stopping once it excludes 1 would find differences that aren't there."""
    return all(each.margin <= _SURE_WITHIN for each in _ratios(samples))


def _ratios(samples: dict[str, Samples]) -> list[Ratio]:
    original, *others = (
        list(map(add, *map(samples[name].totals, (Pass.FORWARD, Pass.BACKWARD))))
        for name in ("original", "control", "variant")
    )
    return [paired(original, other) for other in others]
