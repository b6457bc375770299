"""Chooses the sizes, has each provider checked and timed, and draws the statistics."""

import json

from liger_perf_workflows.cases.case import Case, Casebook
from liger_perf_workflows.cases.definition import OpDefinition, PytorchVersion
from liger_perf_workflows.compare.figures import figures_of
from liger_perf_workflows.compare.records import ProviderFigures, SideBySide, Size
from liger_perf_workflows.compare.report import PLOT, compare_message, compare_plot
from liger_perf_workflows.compare.request import CompareRequest, SweepMode
from liger_perf_workflows.judging.calls.recording import record_casebook, with_values
from liger_perf_workflows.judging.calls.sizing import FEW_ROWS, Sizing
from liger_perf_workflows.judging.calls.timed_shapes import choose_shapes
from liger_perf_workflows.judging.preflight import preflight
from liger_perf_workflows.judging.speed.cells import Metric, key_of
from liger_perf_workflows.judging.speed.ratios import paired
from liger_perf_workflows.judging.wording import throttling
from liger_perf_workflows.lab.experiments import CompareProviders, ProviderResults
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.lab.readings import Reading
from liger_perf_workflows.liger.known_ops import definition_of
from liger_perf_workflows.liger.providers import COMPILED, LIGER, PYTORCH
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import Pass
from liger_perf_workflows.workflow import Figures, Next, Outcome, StageContext
from liger_perf_workflows.workspace import Workspace


def compare(context: StageContext[CompareRequest]) -> None:
    lab, request, workspace, kernel = context.lab, context.request, context.workspace, context.request.kernel
    preflight(lab, request)
    context.observer.step("Recording the op's calls from Liger's script and tests", 0, 2)
    casebook = record_casebook(lab, kernel)
    context.observer.step("Checking and timing each provider", 1, 2)
    result = side_by_side(lab, definition_of(kernel, casebook), request)
    if result.timed:
        workspace.write(PLOT, compare_plot(result))
    workspace.save("compare", result)
    workspace.write("best.json", json.dumps({"version": 1, "best": result.best_by_shape()}, indent=1) + "\n")
    workspace.write("compare.md", compare_message(result))


def side_by_side(lab: Lab, op: OpDefinition, request: CompareRequest) -> SideBySide:
    kernel, casebook, machine = op.kernel, op.casebook, lab.machine(op.kernel)
    cases, sizing = _cases(casebook, request), Sizing(machine, casebook)
    runnable = [sizing.runnable(case.resized(rows=FEW_ROWS)) for case in cases] if machine.simulated else cases
    pytorch, lacking = _pytorch(op, machine)
    found = lab.run(CompareProviders(kernel=kernel, cases=runnable, pytorch=pytorch)).cases
    if not any(each.right for each in found):
        raise Refusal(f"Liger's `{kernel}` runs none of the sizes. {found[0].remarks.get(LIGER, '')}")
    return SideBySide(
        kernel=kernel,
        commit=lab.commit,
        machine=machine,
        sweep_mode=request.sweep_mode,
        sizes=[_size(case, its, lacking) for case, its in zip(cases, found, strict=True)],
        notes=[
            *throttling(reading for each in found for reading in each.readings.values()),
            *filter(None, [lab.isolation_warning]),
        ],
    )


def after_compare(request: CompareRequest, workspace: Workspace) -> Outcome:
    result = workspace.load("compare", SideBySide)
    figures = Figures(result.machine, figures_of(request.kernel, result))
    return Outcome(Next.DONE, compare_message(result), images=[PLOT] * result.timed, figures=figures, result=result)


def _cases(casebook: Casebook, request: CompareRequest) -> list[Case]:
    if request.sweep_mode is SweepMode.TOKEN_LENGTH:
        return choose_shapes(casebook, request).regime
    if not casebook.script.by_model:
        raise Refusal("This kernel's benchmark script has no models to sweep. Use `sweep_mode=token_length`.")
    if request.shape:
        return [
            choose_shapes(casebook, request.model_copy(update={"model": model, "shape": shape}))
            .regime[:2][-1]
            .named(model)
            for shape in request.shapes
            for model in casebook.script.by_model
        ]
    # The script's own model sweep runs at its second size.
    return [with_values(cases[:2][-1], casebook.tests) for cases in casebook.script.by_model.values()]


def _pytorch(op: OpDefinition, machine: Machine) -> tuple[PytorchVersion | None, dict[str, str]]:
    """Where PyTorch's version comes from, and why a provider won't be run."""
    if (source := op.pytorch_to_time) and source.functions:
        return source, {COMPILED: "It needs a GPU."} if machine.simulated else {}
    if source is None:
        return None, dict.fromkeys((PYTORCH, COMPILED), "The benchmark script has no PyTorch version of the op alone.")
    if machine.simulated:
        return None, dict.fromkeys((PYTORCH, COMPILED), "The benchmark script's PyTorch version needs a GPU.")
    return source, {}


def _size(case: Case, found: ProviderResults, lacking: dict[str, str]) -> Size:
    return Size(
        shape=case.label,
        key=key_of(case, Metric.FORWARD),
        model=None if case.origin in ("script", "requested", "from a test") else case.origin,
        right=found.right,
        figures={name: _figures(reading, found.readings[LIGER]) for name, reading in found.readings.items()},
        remarks=lacking | found.remarks,
    )


def _figures(reading: Reading, liger: Reading) -> ProviderFigures:
    speedup = paired(liger.costs(Pass.FULL), reading.costs(Pass.FULL))
    return ProviderFigures(
        forward_us=reading.cost(Pass.FORWARD),
        backward_us=reading.cost(Pass.BACKWARD),
        peak_bytes=reading.peak_bytes,
        speedup=speedup.value,
        speedup_interval=(speedup.low, speedup.high),
        memory_ratio=reading.peak_bytes / liger.peak_bytes,
    )
