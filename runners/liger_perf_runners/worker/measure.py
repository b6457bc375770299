"""Times versions against each other: a variant against the original, or a sweep's trials."""

from contextlib import suppress
from functools import partial

from liger_perf_runners.assignment import Assignment
from liger_perf_runners.worker.bench import Bench
from liger_perf_runners.worker.calls import Contender, Inputs
from liger_perf_runners.worker.peers import Peers
from liger_perf_runners.worker.versions import Version
from liger_perf_workflows.experiments import Measure, Sweep, SweepReadings
from liger_perf_workflows.measurement import Measurement, Measurements, Reading

# A few spilled registers can be worth their occupancy.
_TOLERABLE_SPILL_BYTES = 64


def measure(experiment: Measure, assignment: Assignment) -> Measurements:
    bench = Bench(assignment, experiment.kernel)
    variant = Version(assignment, experiment.kernel, experiment.patch)
    # A copy of its own, so that it is as cold in the CPU's caches as the variant is.
    control = Version(assignment, experiment.kernel)
    peers = Peers(experiment, assignment, bench.original)

    def contenders_of(inputs: Inputs) -> dict[str, Contender]:
        versions = {"original": bench.original, "control": control, "variant": variant}
        return {name: partial(inputs.call, version) for name, version in versions.items()}

    def with_peer(inputs: Inputs) -> dict[str, Contender]:
        return contenders_of(inputs) | peers.contenders(inputs)

    bench.precompile(experiment.cases, contenders_of)
    readings = zip(experiment.cases, bench.read(experiment.cases, with_peer, experiment.rounds), strict=True)
    return Measurements(cases=[Measurement(case=case, **its) for case, its in readings])


def sweep(experiment: Sweep, assignment: Assignment) -> SweepReadings:
    bench = Bench(assignment, experiment.kernel)
    tunable = Version(assignment, experiment.kernel, experiment.patch)
    trials = {plan.case.identity: plan.trials for plan in experiment.plans}

    def contenders_of(inputs: Inputs) -> dict[int, Contender]:
        return {trial: partial(inputs.call, tunable, trial) for trial in trials[inputs.case.identity]}

    bench.precompile([plan.case for plan in experiment.plans], contenders_of)
    results = []
    for plan in experiment.plans:
        contenders = contenders_of(bench.inputs(plan.case))
        readings: dict[int, Reading] = {0: bench.inspect(contenders[0])}
        for trial in set(plan.trials) - {0}:
            # Some settings don't compile, or ask for more than the GPU has.
            with suppress(Exception):
                readings[trial] = bench.inspect(contenders[trial])
        if experiment.skip_spills:
            most = max(_spilled(readings[0]), _TOLERABLE_SPILL_BYTES)
            readings = {trial: reading for trial, reading in readings.items() if _spilled(reading) <= most}
        results.append(bench.time(contenders, readings, experiment.rounds))
    return SweepReadings(plans=results)


def _spilled(reading: Reading) -> int:
    return sum(launch.spill_bytes for launch in reading.launches)
