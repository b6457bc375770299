"""The messages of `create`, and its pull request."""

import math
from collections.abc import Iterator

from liger_perf_workflows.cases.formula import ALONG_A_ROW, Formula, Kind, Port
from liger_perf_workflows.cases.module_op import ModuleOp
from liger_perf_workflows.create.contribution import Contribution
from liger_perf_workflows.create.records import Analysis, Generation, Validation
from liger_perf_workflows.generator.passes import Plans
from liger_perf_workflows.judging import wording
from liger_perf_workflows.judging.portability.targets import TARGETS
from liger_perf_workflows.lab.readings import Measurement, Reading
from liger_perf_workflows.liger.paths import kernel_file
from liger_perf_workflows.liger.pull_template import testing_done
from liger_perf_workflows.request import Pass
from liger_perf_workflows.search.ranking import Ranking
from liger_perf_workflows.search.reports.variants import variants_table
from liger_perf_workflows.text import markdown
from liger_perf_workflows.workflow import Choice, PullRequest

_BFLOAT16_BYTES = 2


def analysis_message(it: Contribution, analysis: Analysis) -> str:
    found, name = analysis.found, markdown.code(it.kernel)
    headline = f"**{name} is beyond the generator, so Claude would write it.** {markdown.text(found.obstacle)}"
    if formula := found.formula:
        headline = f"**{name} {_tier(formula)}, and the generator can write it.**"
    twins = f"**Liger already has this op**, as {' and '.join(map(markdown.code, analysis.twins))}." * bool(
        analysis.twins
    )
    roles = {"input": "Inputs", "parameter": "Parameters", "buffer": "Buffers"}
    rows = [
        [title, _listed([each.name for each in it.op.tensors if each.role == role])] for role, title in roles.items()
    ]
    rows += [["Floats", _listed([each.name for each in it.op.numbers])], ["Only for", _limits(it.op)]]
    rows += _work(formula, it.timed_shapes[-1], analysis) if formula else []
    return markdown.paragraphs(headline, twins, markdown.table(["", name], (row for row in rows if row[1])))


def generation_message(
    it: Contribution, generation: Generation, versions: list[Choice], ranking: Ranking | None
) -> str:
    best, largest = versions[0], generation.measurements[-1]
    readings = {each.variant: largest.original for each in versions[-1:]}
    if ranking and ranking.winner:
        readings[best.variant] = ranking.at_the_headline(ranking.winner.measurements).variant
    source = best.patch.sources[kernel_file(it.kernel)]
    author = "Claude" if versions[-1].written_by_model else "The generator"
    return markdown.paragraphs(
        f"**{author} wrote {markdown.code(it.kernel)}.** "
        + _against_pytorch(largest, readings[best.variant], best.variant),
        _table(largest, readings),
        wording.DRY_RUN * generation.machine.simulated,
        markdown.text(f"Its launch settings were not tuned. {generation.search_failure}")
        * bool(generation.search_failure),
        markdown.details("The search", variants_table(ranking)) if ranking and ranking.search_record.variants else "",
        markdown.details(f"The kernels of {markdown.text(best.variant)}", markdown.block(source, "python")),
        markdown.details(f"The whole diff, {best.patch.digest[:12]}", markdown.block(best.patch.diff, "diff")),
    )


def validation_message(it: Contribution, result: Validation, commit: str) -> str:
    name, footer = markdown.code(it.kernel), f"{wording.toolchain(result.machine, commit)}."
    if result.failure:
        broken = [
            f"{test.rpartition('::')[2]}: {why}" for test, why in (result.gate.broken if result.gate else {}).items()
        ]
        headline = f"**No pull request: {name} did not pass validation.** {markdown.text(result.failure)}"
        return markdown.paragraphs(headline, wording.bullets(broken[:5]), footer)
    largest = result.measurements[-1]
    headline = f"**{name} passed validation.** {_against_pytorch(largest, largest.original, 'It')}"
    return markdown.paragraphs(headline, _figures(result), "\n".join(f"- {each}" for each in _checks(result)), footer)


def pull_request(it: Contribution, analysis: Analysis, result: Validation) -> PullRequest:
    largest, is_dry, formula = result.measurements[-1], result.machine.simulated, analysis.found.formula
    kept = [each.name for each in Plans.of(formula).saved_inputs] if formula else []
    how = (
        f"It {_tier(formula)}, and computes in float32. "
        f"Backward recomputes what it needs from {_listed(kept) or 'the upstream gradient'}."
        if formula
        else ""
    )
    body = markdown.paragraphs(
        "## Summary",
        "**Unmeasured: time this on a GPU before merging.**" * is_dry,
        f"Adds `Liger{it.title}` and `liger_{it.kernel}`, with tests and a benchmark script. {how}",
        _against_pytorch(largest, largest.original, "It"),
        f"It is written only for {limits}, and raises otherwise." if (limits := _limits(it.op)) else "",
        f"Liger's {_listed(analysis.twins)} computes the same." * bool(analysis.twins),
        "A language model wrote the kernels." * result.written_by_model,
        _figures(result),
        markdown.details("The op in PyTorch", markdown.block(it.op.reference, "python")),
        testing_done(None if is_dry else result.machine.gpu, _checks(result)),
        f"{wording.toolchain(result.machine, analysis.commit)}.",
    )
    return PullRequest(f"Add a Triton kernel for {it.kernel}", body, result.patch, draft=is_dry)


def _tier(formula: Formula) -> str:
    reduces = any(each.op in ALONG_A_ROW for each in formula.nodes)
    own = "reduces along each row" if reduces else "works on each element"
    return own + " and sums across the rows" * bool(Plans.of(formula).forward.totals)


def _work(formula: Formula, shape: tuple[int, ...], analysis: Analysis) -> Iterator[list[str]]:
    plans, rows = Plans.of(formula), math.prod(shape[:-1])
    for plan in (plans.forward, plans.backward):
        sums = {"along each row": plan.reductions, "across the rows": plan.totals}
        yield [f"Sums in {plan.name}", ", ".join(f"{len(its)} {where}" for where, its in sums.items() if its)]
    kept = [
        _listed([each.name for each in plans.saved_inputs]),
        wording.counted(len(plans.saved_sums), "sum") * bool(plans.saved_sums),
    ]
    yield ["Backward keeps", " and ".join(filter(None, kept)) or "nothing"]

    def size(port: Port) -> int:
        width = shape[-1] // len(formula.inputs[0].nodes) * len(port.nodes)
        return (
            _BFLOAT16_BYTES * {Kind.TILE: rows * width, Kind.ROW: rows, Kind.COLUMN: width, Kind.SCALAR: 1}[port.kind]
        )

    moved = sum(
        map(size, [*formula.inputs, *formula.outputs, *plans.saved_inputs, *formula.upstream, *formula.gradients])
    )
    time = f", which takes {wording.microseconds(moved / its.bytes_per_us)}" if (its := analysis.found.ceilings) else ""
    yield [
        "The limit",
        f"Both passes have to move {wording.megabytes(moved)} at {'×'.join(map(str, shape))} bfloat16{time}",
    ]


def _limits(op: ModuleOp) -> str:
    fixed = [
        markdown.code(f"{name.rpartition('.')[2]}={its}")
        for name, its in (op.fixed_in_constructor | op.fixed_in_forward).items()
    ]
    return ", ".join([*dict.fromkeys(fixed), *[f"inputs of {op.fixed_axes} axes"] * bool(op.fixed_axes)])


def _listed(names: list[str]) -> str:
    return ", ".join(map(markdown.code, names))


def _against_pytorch(measured: Measurement, ours: Reading, subject: str) -> str:
    if (pytorch := measured.pytorch) is None:
        return markdown.text(f"PyTorch's version could not be measured. {measured.pytorch_failure}")
    growth = ours.peak_bytes / pytorch.peak_bytes - 1
    amount = (
        f"{abs(growth):.1%} {'more' if growth > 0 else 'less'} memory than"
        if round(growth, 3)
        else "the same memory as"
    )
    memory = f"needs {amount} PyTorch, at {wording.shape(measured.case)}."
    if not ours.timed:
        return f"{markdown.text(subject)} {memory}"
    forward, backward = (pytorch.cost(each) / max(ours.cost(each), 1e-3) for each in (Pass.FORWARD, Pass.BACKWARD))
    return (
        f"{markdown.text(subject)} is {forward:.2f}× as fast in forward and {backward:.2f}× in backward, and {memory}"
    )


def _table(measured: Measurement, ours: dict[str, Reading]) -> str:
    readings = {"PyTorch": measured.pytorch, "torch.compile": measured.compiled, **ours}
    passes = list(Pass) if measured.original.timed else []
    rows = (
        [
            markdown.text(name),
            *(wording.microseconds(its.cost(each)) for each in passes),
            str(its.launch_count or "–"),
            wording.megabytes(its.peak_bytes),
        ]
        for name, its in readings.items()
        if its
    )
    return markdown.table(
        [wording.shape(measured.case), *["Forward", "Backward", "Both"] * bool(passes), "Launches", "Peak memory"], rows
    )


def _figures(result: Validation) -> str:
    *smaller, largest = result.measurements
    share = result.limit_us and result.limit_us / largest.original.cost(Pass.FULL)
    method = f"GPU time of the op alone, with a cold L2 cache. It runs at {wording.percent(share)} of the GPU's limit."
    others = markdown.paragraphs(*(_table(each, {"Liger": each.original}) for each in smaller))
    return markdown.paragraphs(
        _table(largest, {"Liger": largest.original}),
        wording.DRY_RUN if result.machine.simulated else method,
        markdown.details("Fewer rows", others) if smaller else "",
    ).rstrip()


def _checks(result: Validation) -> Iterator[str]:
    judged = result.verification.cases
    yield f"Outputs and gradients match the PyTorch op in float64 on {judged} cases, which run every line of the op"
    if result.gate:
        which = " (the small fp32 ones, in the interpreter)" * result.machine.simulated
        yield f"Its own tests: {result.gate.passed} passed{which}"
    yield f"It compiles for {', '.join(TARGETS)}"
    yield "`ruff check` and `ruff format` find nothing new"
