"""The messages of `autopatch`, and its pull request."""

from collections.abc import Iterator, Sequence

from liger_perf_workflows.autopatch.contribution import CONVERGENCE, name_of
from liger_perf_workflows.autopatch.records import Findings, Profile, Validation, Written
from liger_perf_workflows.cases.model_parts import Gap, Part
from liger_perf_workflows.judging import wording
from liger_perf_workflows.lab.model_experiments import Inspection
from liger_perf_workflows.liger.pull_template import testing_done
from liger_perf_workflows.revision import by_number
from liger_perf_workflows.step.report import DRY_RUN, LIGER, PLAIN, model_in_words, speed_in_words, versions_table
from liger_perf_workflows.text import markdown
from liger_perf_workflows.training.steps import MeasuredStep
from liger_perf_workflows.workflow import PullRequest

_MOST_SHOWN = 12
# Of a step's peak memory.
_LEAST_SAVING = 0.05


def audit_message(profile: Profile, audit: Findings) -> str:
    subject = f"Liger's patch for {_name(profile)}"
    version, count = (
        f"transformers {markdown.text(profile.found.transformers)}",
        wording.counted(len(audit.faults), "fault"),
    )
    headline = (
        f"**{subject} has {count} with {version}.**" if audit.faults else f"**{subject} is right with {version}.**"
    )
    rest = markdown.details("The others", wording.bullets(audit.faults[_MOST_SHOWN:])) * (
        len(audit.faults) > _MOST_SHOWN
    )
    method = f"A tiny copy was compared with the plain model in {_trials(audit)}."
    return markdown.paragraphs(
        headline, wording.bullets(audit.faults[:_MOST_SHOWN]), rest, method, _untried(audit), _footer(profile)
    )


def profile_message(profile: Profile) -> str:
    found = profile.found
    count = wording.counted(len({each.title for each in found.parts}), "part") if found.parts else "no part"
    evidence = wording.bullets(
        [f"`{each.title}`, with {each.replacement.label}: {each.evidence}" for each in found.parts]
    )
    others = [f"{key}={its}" for each in found.model.other_settings.values() for key, its in each.items()]
    settings = f"Each part was also tried with {', '.join(map(markdown.code, others))}." * bool(others)
    return markdown.paragraphs(
        f"**Liger's ops can take over {count} of {_name(profile)}.**",
        _parts_table(found.parts),
        _left_alone(found.gaps, found),
        _by_number(found.parts),
        markdown.details("The evidence", markdown.paragraphs(evidence, settings)) * bool(found.parts),
        _footer(profile),
    )


def written_message(profile: Profile, written: Written) -> str:
    return markdown.paragraphs(
        f"**The patch for {_name(profile)} is written.** It has {_labels(written)}.",
        _left_alone(written.dropped),
        _by_number(written.parts),
        markdown.details(f"The diff, {written.patch.digest[:12]}", markdown.block(written.patch.diff, "diff")),
    )


def validation_message(profile: Profile, result: Validation) -> str:
    if result.failure:
        broken = [
            f"{test}: {why}" for its in (result.gate, result.convergence) if its for test, why in its.broken.items()
        ]
        headline = f"**No pull request: the patch for {_name(profile)} did not pass validation.** "
        headline += markdown.text(result.failure)
        return markdown.paragraphs(
            headline, wording.bullets([*result.findings.faults[1:_MOST_SHOWN], *broken[:4]]), _footer(profile)
        )
    checks = "\n".join(f"- {each}" for each in _checks(result))
    headline = f"**The patch for {_name(profile)} passed validation.**"
    return markdown.paragraphs(
        headline, _figures(result), checks, wording.bullets(result.notes), _untried(result.findings), _footer(profile)
    )


def pull_request(profile: Profile, written: Written, result: Validation) -> PullRequest:
    found, is_dry = profile.found, result.machine.simulated
    gains_nothing = bool(result.step and _gains_nothing(result.step))
    body = markdown.paragraphs(
        "## Summary",
        "**Unmeasured: run this on a GPU before merging.**" * is_dry,
        "**A draft: the step below is slower with it, and saves next to no memory.**" * gains_nothing,
        f"Adds {markdown.code(f'apply_liger_kernel_to_{name_of(found)}')}, with {_labels(written)}. "
        "The model's classes keep their constructors and weights, and get a new `forward`. "
        f"Those are derived from transformers {markdown.text(found.transformers)}.",
        _parts_table(written.parts),
        _left_alone([*found.gaps, *written.dropped], found),
        _by_number(written.parts),
        _figures(result),
        testing_done(None if is_dry else result.machine.gpu, _checks(result)),
        wording.bullets(result.notes),
        _untried(result.findings),
        _footer(profile),
    )
    is_untested = result.convergence is None and any(each in result.patch.files for each in CONVERGENCE)
    is_draft = is_dry or is_untested or gains_nothing
    return PullRequest(f"Add Liger support for {name_of(found)}", body, result.patch, draft=is_draft)


def _by_number(parts: Sequence[Part]) -> str:
    return by_number([each.change for each in parts])


def _name(profile: Profile) -> str:
    return markdown.code(profile.found.model.model_type)


def _footer(profile: Profile) -> str:
    return f"{wording.toolchain(profile.machine, profile.commit)}."


def _labels(written: Written) -> str:
    return markdown.text(", ".join(dict.fromkeys(each.replacement.label for each in written.parts)))


def _trials(findings: Findings) -> str:
    return markdown.text(f"{findings.trials} trials, in {' and '.join(findings.dtypes)}")


def _untried(findings: Findings) -> str:
    return markdown.details("Not tried", wording.bullets(findings.untried)) * bool(findings.untried)


def _parts_table(parts: Sequence[Part]) -> str:
    def row(part: Part) -> list[str]:
        places = f" ({', '.join(map(markdown.code, part.places))})" * any(part.places)
        settings = (
            f"{markdown.text(name)} {markdown.code(its.strip(', '))}"
            for name, its in part.replacement.settings.items()
            if its
        )
        return [markdown.code(part.title) + places, markdown.text(part.replacement.label), ", ".join(settings)]

    return markdown.table(["Part", "Liger's op", "Settings"], map(row, parts)) * bool(parts)


def _left_alone(gaps: Sequence[Gap], found: Inspection | None = None) -> str:
    lines = [
        f"`{each.title}`: {each.reason}" + f" `{each.command}` would write a kernel." * bool(each.command)
        for each in gaps
    ]
    if found:
        absent = {"Text alone never runs": found.unused, "The configs that were tried never build": found.unbuilt}
        lines += [f"{why} {', '.join(f'`{each}`' for each in names)}." for why, names in absent.items() if names]
    return f"Left alone:\n\n{wording.bullets(lines)}" * bool(lines)


def _figures(result: Validation) -> str:
    if not (step := result.step) or not step.liger.timed:
        return DRY_RUN
    speed = f"is {speed_in_words(step.pair.speedup())}" if step.plain.timed else "fits only with the patch"
    table = versions_table({PLAIN: step.plain, LIGER: step.liger}, step.training.tokens)
    return markdown.paragraphs(f"A training step of {model_in_words(step)} {speed}.", table, _why_slower(step))


def _gains_nothing(step: MeasuredStep) -> bool:
    return step.pair.speedup().verdict == "slower" and step.pair.memory_growth > -_LEAST_SAVING


def _why_slower(step: MeasuredStep) -> str:
    if step.pair.speedup().verdict != "slower" or not step.liger.profile.ops:
        return ""
    longest = max(step.liger.profile.ops, key=lambda op: op.gpu_us)
    return (
        f"Of Liger's ops, {markdown.code(longest.kernel)} takes the most: {wording.milliseconds(longest.gpu_us)}, "
        f"where the step is {wording.milliseconds(step.liger.step_us - step.plain.step_us)} longer. "
        f"Once this is merged, {markdown.code(f'tune {step.words}')} optimizes Liger's ops at this model's shapes."
    )


def _checks(result: Validation) -> Iterator[str]:
    yield f"A tiny copy gives the plain model's logits, loss and gradients in {_trials(result.findings)}"
    yield "Each kernel runs when its flag is on, and only then. No other model is touched"
    yield "Its instance test passes"
    if result.convergence:
        yield f"Its convergence tests pass: {result.convergence.passed}"
    yield "`ruff check` and `ruff format` find nothing new"
