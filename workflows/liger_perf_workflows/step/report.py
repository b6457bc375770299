"""The message of `step`, and the table that `tune` shows too."""

import re
from collections.abc import Iterator, Mapping

from liger_perf_workflows.judging import wording
from liger_perf_workflows.judging.speed.ratios import Ratio
from liger_perf_workflows.lab.model_experiments import Longest
from liger_perf_workflows.step.plot import STEP_PLOT
from liger_perf_workflows.text import markdown
from liger_perf_workflows.training.agreement import Agreement
from liger_perf_workflows.training.alternation import Pair, Runs
from liger_perf_workflows.training.shares import Share
from liger_perf_workflows.training.steps import MeasuredStep

PLAIN, LIGER = "Hugging Face", "Liger"
# Of the step. An op with less to gain isn't worth a search.
WORTH_A_SEARCH = 0.005
DRY_RUN = "This is a dry run with no GPU: the model was made tiny and run eagerly in float32, and nothing was timed."


def step_message(step: MeasuredStep, advises: bool = True) -> str:
    model, footer = model_in_words(step), f"{wording.toolchain(step.machine, step.commit)}."
    if step.agreement.fault:
        headline = f"**With Liger, {model} doesn't give Hugging Face's results, so nothing was timed.**"
        return markdown.paragraphs(
            f"{headline} {markdown.text(step.agreement.fault)}", DRY_RUN * step.machine.simulated, footer
        )
    notes = markdown.details("Method and notes", wording.bullets([*_method(step), *step.notes]))
    warning = "**But Liger gets a tiny copy of it wrong, in float32.**\n\n" * bool(step.tiny_faults)
    warning += wording.bullets(step.tiny_faults)
    if not step.liger.timed:
        headline = f"**Liger's kernels run in {model}, and give Hugging Face's loss and gradients in this step.**"
        rows = ([markdown.code(each.kernel), str(each.op.forwards), _shapes(each)] for each in step.shares)
        return markdown.paragraphs(
            headline, warning, markdown.table(["Op", "Calls", "Shapes"], rows), DRY_RUN, notes, footer
        )
    backend = {"Backend `liger_perf`": step.backend} if step.backend.timed else {}
    longest = {PLAIN: step.longest_plain, LIGER: step.longest_liger} if step.longest_liger else {}
    return markdown.paragraphs(
        f"**{_headline(step)}**",
        warning,
        versions_table({PLAIN: step.plain, LIGER: step.liger, **backend}, step.training.tokens, longest),
        _ops_table(step),
        wording.bullets(
            [f"`{each.kernel}` has no limit. {wording.cut(each.failure, 300)}" for each in step.shares if each.failure]
        ),
        _advice(step) * advises,
        f"![The step, and each op beside its limit]({STEP_PLOT})",
        notes,
        footer,
    )


def model_in_words(step: MeasuredStep) -> str:
    return f"{markdown.code(step.training.model.name)} ({markdown.text(step.training.label)})"


def speed_in_words(ratio: Ratio) -> str:
    """To complete "The step is …"."""
    if ratio.verdict in ("faster", "slower"):
        return f"{wording.times_with_interval(Ratio(abs(ratio.log), ratio.margin))} {ratio.verdict}"
    verdict = "as fast" if ratio.verdict == "same" else "not clearly faster or slower"
    return f"{verdict}, at {wording.times_with_interval(ratio)}"


def versions_table(versions: Mapping[str, Runs], tokens: int, longest: Mapping[str, Longest | None] = {}) -> str:
    header = ["", "Tokens a second", "Step", "Bound by", "Peak memory", "Above weights and optimizer"]
    rows = (
        [name, *_cells(its, tokens), *[_longest(longest.get(name))] * bool(longest)] for name, its in versions.items()
    )
    return markdown.table([*header, *["Longest sequence"] * bool(longest)], rows)


def agreement_in_words(agreement: Agreement) -> str:
    losses = " and ".join(f"{each:.5g}" for each in agreement.losses if each is not None)
    worst = agreement.worst
    nearest = f" The nearest to its bound is {worst.subject}, off by {worst.in_words}." if worst else ""
    return f"The losses are {losses}, and all {agreement.tensors - 1} gradients agree ({agreement.label}).{nearest}"


def worth_a_search(step: MeasuredStep) -> list[Share]:
    least = WORTH_A_SEARCH * step.liger.step_us if step.liger.timed else 0
    return [each for each in step.shares if each.can_be_optimized and each.to_gain_us(step.liger) >= least]


def _headline(step: MeasuredStep) -> str:
    if not step.plain.timed:
        return f"A step of {model_in_words(step)} fits with Liger, and runs out of memory without it."
    pair: Pair = step.pair
    memory = f"{abs(pair.memory_growth):.0%} {'more' if pair.memory_growth > 0 else 'less'} peak memory"
    memory = memory if round(pair.memory_growth, 2) else "the same peak memory"
    return f"With Liger, a step of {model_in_words(step)} is {speed_in_words(pair.speedup())}, with {memory}."


def _cells(runs: Runs, tokens: int) -> list[str]:
    if not runs.timed:
        return ["out of memory", *["–"] * 4]
    rate = runs.per_second(tokens)
    return [
        f"{rate.value:,.0f}" + f" ({rate.low:,.0f}–{rate.high:,.0f})" * (len(runs.rounds) > 1),
        wording.milliseconds(runs.step_us),
        f"{'the host' if runs.is_host_bound else 'the GPU'} (GPU {runs.busy:.0%} busy)",
        wording.gigabytes(runs.peak_bytes),
        wording.gigabytes(runs.bytes_above_state),
    ]


def _longest(found: Longest | None) -> str:
    if found is None:
        return "–"
    if not found.fits:
        return f"under {found.fails:,}"
    return f"{found.fits:,} fits, {found.fails:,} doesn't" if found.fails else f"at least {found.fits:,}"


def _ops_table(step: MeasuredStep) -> str:
    rows = (
        [
            markdown.code(each.kernel),
            str(each.op.forwards),
            wording.milliseconds(each.op.gpu_us),
            f"{each.op.gpu_us / step.liger.step_us:.1%}",
            wording.percent(each.share_of_limit),
            wording.milliseconds(each.to_gain_us(step.liger) if each.limit_us else None),
        ]
        for each in step.shares
    )
    return markdown.table(["Liger's op", "Calls", "GPU time", "Of the step", "Of its limit", "To gain, about"], rows)


def _shapes(share: Share) -> str:
    return markdown.text(", ".join(list(dict.fromkeys(each.case.label for each in share.op.calls))[:4])) or "–"


def _advice(step: MeasuredStep) -> str:
    if not (worth := worth_a_search(step)):
        return f"No op that can be optimized has {WORTH_A_SEARCH:.1%} of the step to gain."
    again = (
        "" if re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?(?<!\.json)", step.training.model.name) else ", with the same config"
    )
    return (
        f"**Next:** {markdown.code(worth[0].kernel)} {'may have' if worth[0].failure else 'has'} the most to gain."
        f" {markdown.code(f'tune {step.words}')}{again}"
        f"{',' * bool(again)} optimizes it{' and the others' * (len(worth) > 1)} at this step's own shapes."
    )


def _method(step: MeasuredStep) -> Iterator[str]:
    yield agreement_in_words(step.agreement)
    yield f"Liger's ops made {sum(each.op.triton_launches for each in step.shares):,} Triton launches in a step."
    yield "A step is forward, backward and fused AdamW, on random weights and tokens."
    if step.liger.timed:
        yield f"Each version ran in {len(step.liger.rounds)} processes, in turn. Intervals are 95%, over those."
        yield (
            "An op's limit is the least time that the GPU needs for its memory traffic or its matrix products. An op "
            "whose input is still in the GPU's cache can beat it. What it can gain is its time above that and, where "
            "the host bounds the step, the time it keeps the GPU waiting."
        )
    if step.training.compiled:
        yield "The gradients, the ops and the longest sequence are of the model without torch.compile."
    if step.liger.timed and step.training.dtype == "float32":
        yield "Limits take matrix products at their 16-bit rate, so in float32 they overstate what such an op can gain."
    if (limit := step.training.model.longest_sequence) and step.longest_liger:
        yield f"The search for the longest sequence ends at the model's own limit of {limit:,}, or after a few steps."
