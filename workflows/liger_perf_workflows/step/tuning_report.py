"""What the searches of `tune` come to, and its message."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from liger_perf_workflows.judging import wording
from liger_perf_workflows.judging.speed.ratios import geometric_mean, memory_saving
from liger_perf_workflows.options.model_requests import TuneRequest
from liger_perf_workflows.revision import by_number
from liger_perf_workflows.search.ranking import Ranking
from liger_perf_workflows.search.records import Variant
from liger_perf_workflows.search.reports.llm_use import model_note
from liger_perf_workflows.search.reports.variants import added_host_time_note, variants_table
from liger_perf_workflows.step import report
from liger_perf_workflows.step.op_jobs import OpJob, Searched, winners
from liger_perf_workflows.step.remainder import what_is_left
from liger_perf_workflows.step.tuned_step import Tuning, step_memory_limit
from liger_perf_workflows.step.tuning import changes_of_each, variants_to_search
from liger_perf_workflows.text import markdown
from liger_perf_workflows.training.alternation import Runs
from liger_perf_workflows.training.steps import MeasuredStep
from liger_perf_workflows.workspace import Workspace


@dataclass(frozen=True)
class Tuned:
    request: TuneRequest
    workspace: Workspace

    @cached_property
    def step(self) -> MeasuredStep:
        return self.workspace.load("step", MeasuredStep)

    @cached_property
    def tuning(self) -> Tuning:
        return self.workspace.load("tuning", Tuning)

    @cached_property
    def applied(self) -> dict[str, Variant]:
        return winners(self.request, self.workspace, self.step, self.tuning.searched)

    @cached_property
    def jobs(self) -> dict[str, OpJob]:
        return {each.kernel: OpJob.of(self.request, self.workspace, self.step, each) for each in self.tuning.searched}

    @cached_property
    def _rankings(self) -> dict[str, Ranking]:
        return {kernel: its for kernel, job in self.jobs.items() if (its := job.ranking)}

    @property
    def failed_search(self) -> str | None:
        """The first kernel whose search failed, if no other has a change to offer."""
        return None if self.applied else next((each.kernel for each in self.tuning.searched if each.has_failed), None)

    @property
    def fault(self) -> str:
        return self.tuning.fault(self.step.training.dtype)

    @property
    def is_worth_opening(self) -> bool:
        pair, verdict = self.tuning.pair, self.tuning.pair.speedup().verdict
        if not (self.applied and pair.after.rounds) or self.fault or self.has_lost_the_revised:
            return False
        # A change that passed beside a larger one may gain too little for the step to show it.
        has_passed = self.request.revised_kernel or any(self.jobs[kernel].report for kernel in self.applied)
        return not pair.timed or (verdict != "slower" if has_passed else verdict == "faster")

    @property
    def has_lost_the_revised(self) -> bool:
        return self.request.revised_kernel not in ("", *self.applied)

    @property
    def has_failed(self) -> bool:
        return bool(
            self.fault or self.failed_search or self.tuning.has_lost_a_broken_winner or self.has_lost_the_revised
        )

    def message(self) -> str:
        tuning, step = self.tuning, self.step
        versions = {report.PLAIN: tuning.plain, report.LIGER: tuning.liger, "Liger, tuned": tuning.tuned}
        timed = {name: its for name, its in versions.items() if its.timed}
        last, measured_on = (tuning.tuned, tuning.machine) if self.applied else (step.liger, step.machine)
        return markdown.paragraphs(
            *(
                f"**The diff for {markdown.code(kernel)} is unchanged,** since no revised variant passes and gains."
                for kernel, its in self._rankings.items()
                if its.is_unrevised and kernel in self.applied
            ),
            self._headline(),
            report.versions_table(timed, step.training.tokens) if tuning.pair.timed and not self.fault else "",
            markdown.table(
                ["Op", "Change", "GPU time in the step", "The op alone", "Its peak memory"],
                map(self._row, tuning.searched),
            ),
            what_is_left(step, last, measured_on) if not self.fault else "",
            *(
                added_host_time_note(f"The change to {markdown.code(kernel)}", variant.measurements)
                for kernel, variant in self.applied.items()
                if tuning.tuned.is_host_bound
            ),
            self._unsearched(),
            *(
                f"The figures for {markdown.code(kernel)} alone are from an earlier run, on {markdown.text(gpu)}."
                for kernel, its in self._rankings.items()
                if (gpu := its.search_record.machine.gpu) != tuning.machine.gpu
            ),
            report.DRY_RUN * tuning.machine.simulated,
            *(
                markdown.details(f"The diff for {markdown.text(kernel)}", markdown.block(variant.patch.diff, "diff"))
                for kernel, variant in self.applied.items()
            ),
            by_number(changes_of_each(self.request, self.workspace, self.request.revised_kernel)),
            markdown.details("Every variant, and notes", markdown.paragraphs(*self._details())),
            f"{wording.toolchain(tuning.machine, step.commit)}.",
        )

    def _headline(self) -> str:
        tuning, model = self.tuning, report.model_in_words(self.step)
        changes = wording.counted(len(self.applied), "change")
        if self.has_lost_the_revised:
            kernel = markdown.code(self.request.revised_kernel)
            return f"**The revised change to {kernel} is left out,** so its pull request stays as it is."
        if self.failed_search:
            return f"**The search for {markdown.code(self.failed_search)} failed, and no other found a change.**"
        if not self.applied and any(each.left_out_because for each in tuning.searched):
            return f"**Each change that was found for a step of {model} is left out.**"
        if tuning.machine.simulated and not any(each.offered for each in self._rankings.values()):
            return f"**A dry run has no variant to try for {model}.** Most can only be told apart by their times."
        if not self.applied:
            return f"**No search found a change that makes a step of {model} faster.**"
        if self.fault:
            return f"**No pull request: with {changes}, the step's results are wrong.** {markdown.text(self.fault)}"
        if not tuning.pair.timed:
            return f"**With {changes}, {model} keeps its loss and gradients.** Nothing shows that the step is faster."
        against_plain = tuning.against_plain
        return (
            f"**With {changes}, a step of {model} is {report.speed_in_words(tuning.pair.speedup())}.** "
            f"Its peak memory changes by {tuning.pair.memory_growth:+z.1%}."
            + f" Beside Hugging Face's, it is {report.speed_in_words(against_plain.speedup())}." * against_plain.timed
            + " So there is no pull request." * (not self.is_worth_opening)
        )

    def _unsearched(self) -> str:
        ops = report.worth_a_search(self.step)
        if not (names := ", ".join(markdown.code(each.kernel) for each in ops if each.kernel not in self.jobs)):
            return ""
        needed = variants_to_search(ops)
        remedy = f" `variants={needed}` would reach further." * (needed > self.request.max_variants)
        return f"Not searched: {names}. A job takes up to four ops, and needs two variants for each.{remedy}"

    def _row(self, searched: Searched) -> list[str]:
        name, ranking = markdown.code(searched.kernel), self.jobs[searched.kernel].ranking
        if not (ranking and (variant := self.applied.get(searched.kernel))):
            found = "No variant both passes and gains." if ranking and ranking.offered else "No variant was offered."
            return [name, markdown.text(f"None. {wording.cut(searched.left_out_because, 300) or found}"), *["–"] * 3]
        own = ranking.in_regime(variant.measurements)
        times = " → ".join(_op_time(its, searched.kernel) for its in (self.tuning.liger, self.tuning.tuned))
        alone = wording.times(self.jobs[searched.kernel].speedup_alone)
        return [
            name,
            markdown.text(wording.cut("; ".join(each.technique for each in ranking.lineage(variant)), 300)),
            *([times, alone] if self.tuning.pair.timed else ["–"] * 2),
            wording.growth(geometric_mean(map(memory_saving, own))),
        ]

    def _details(self) -> Iterator[str]:
        tuning, pair = self.tuning, self.tuning.pair
        for kernel, ranking in self._rankings.items():
            yield f"{markdown.code(kernel)}:\n\n{variants_table(ranking) or 'No variant was offered.'}"
        yield from [model_note(each.search_record) for each in self._rankings.values()][-1:]
        allowed = ", ".join(f"`{each.kernel}` {each.extra_memory:g}%" for each in tuning.searched)
        limit = 100 * step_memory_limit(self.request)
        notes = [f"The step's peak may grow by {limit:g}%. For each op that allowed: {allowed}."]
        notes += [
            f"`{each.kernel}` has {each.fallback}, since its winner takes more memory than the step can spare."
            for each in tuning.searched
            if each.fallback and each.kernel in self.applied
        ]
        if tuning.agreement and pair.after.rounds and not self.fault:
            notes.append(f"Against Hugging Face: {report.agreement_in_words(tuning.agreement)}")
            notes.append(
                f"Over {len(pair.after.rounds[0].losses)} steps, the losses stay within {pair.drift:.2g} of the "
                f"original's. Its own reruns are up to {pair.rerun_gap:.2g} apart, and "
                f"{pair.allowed_drift(self.step.training.dtype):.2g} is allowed."
            )
        yield wording.bullets(notes)


def _op_time(runs: Runs, kernel: str) -> str:
    return wording.milliseconds(sum(op.gpu_us for op in runs.profile.ops if op.kernel == kernel))
