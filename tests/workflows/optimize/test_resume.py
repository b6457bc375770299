import json
from dataclasses import dataclass, field
from unittest.mock import Mock

import pytest

from fixtures.made_up import FILE, MACHINE, OPENING, SOURCE, Job, MadeUpLab, Offers, behaviour
from liger_perf_workflows.lab.experiments import Measure, RunTests, Sanitize, Verify
from liger_perf_workflows.patch import FileChange, Patch
from liger_perf_workflows.search.records import Stop, Variant
from tests.workflows.stopping import Stopped, StopsAt


def patch(share):
    return Patch(
        files={FILE: FileChange(before=SOURCE, after=OPENING + json.dumps({"forward": share, "backward": share}))}
    )


@dataclass
class Repeats(Offers):
    """Offers the same patches whenever it starts, as the sweep does."""

    led: list = field(default_factory=list)

    def propose(self, lab, notebook):
        for share in self.behaviours:
            words = {"proposer": self.name, "technique": str(share), "hypothesis": "It helps."}
            yield (variant := Variant(name=notebook.next_name, patch=patch(share), **words))
            self.led.append(notebook.took_the_lead(variant))


def stop_at(step, job, *proposers):
    with pytest.raises(Stopped):
        job.search(*proposers, observer=StopsAt(step))


def measured(job):
    timed = (each.patch for each in job.lab.asked if isinstance(each, Measure) and each.patch)
    return list(dict.fromkeys(behaviour(each)["forward"] for each in timed))


def test_it_keeps_its_variants_measures_the_leader_again_and_goes_on(tmp_path):
    stop_at("Judging v4", Job(tmp_path), Repeats([0.9, 0.95, 0.8, 0.7]))
    job = Job(tmp_path).search(proposer := Repeats([0.9, 0.95, 0.8, 0.7]))
    assert [each.technique for each in job.search_record.variants] == ["0.9", "0.95", "0.8", "0.7"]
    assert (measured(job), job.offered, proposer.led) == ([0.8, 0.7], ["v4", "v3"], [True, False, True, True])
    first = next(line for line in job.outcome.message.splitlines() if line.startswith("| v1"))
    assert ("not ranked" in first, "µs" in first) == (True, False)


def verified_in_full(job):
    return any(isinstance(each, Verify) and each.cases[1:] for each in job.lab.asked)


@pytest.mark.parametrize(("changed", "again"), [({"card": "another"}, False), ({"triton": "9.9"}, True)])
def test_a_leader_is_verified_again_only_if_its_code_may_differ(tmp_path, changed, again):
    stop_at("Timing PyTorch", Job(tmp_path), Repeats([0.8]))
    job = Job(tmp_path, MadeUpLab(gpu=MACHINE.model_copy(update=changed))).search(Repeats([0.8]))
    assert (job.offered, measured(job), verified_in_full(job)) == (["v1"], [0.8], again)


@pytest.mark.parametrize(("changed", "again"), [({"card": "another"}, False), ({"triton": "9.9"}, True)])
def test_final_checks_that_had_passed_are_not_lost_with_a_stop(tmp_path, monkeypatch, changed, again):
    job = Job(tmp_path).search(Repeats([0.8]))
    with monkeypatch.context() as patched, pytest.raises(Stopped):
        patched.setattr(job.lab, "_Measure", Mock(side_effect=Stopped))
        job.finalize()
    job.lab = MadeUpLab(gpu=MACHINE.model_copy(update=changed))
    assert (len(job.finalize().pull_requests), measured(job)) == (1, [0.8])
    assert [kind in map(type, job.lab.asked) for kind in (Verify, Sanitize, RunTests)] == [again] * 3
    job.lab = MadeUpLab()
    job.finalize()
    assert verified_in_full(job)


def test_a_leader_that_no_longer_holds_gives_way_to_the_one_before(tmp_path):
    class Slower(MadeUpLab):
        def _Measure(self, experiment):
            return super()._Measure(
                experiment.model_copy(update={"patch": patch(1.5)}) if experiment.patch == patch(0.8) else experiment
            )

    stop_at("Timing PyTorch", Job(tmp_path), Repeats([0.9, 0.8]))
    job = Job(tmp_path, Slower()).search(Repeats([0.9, 0.8]))
    assert (job.offered, "Guardrail" in job.search_record.variants[1].rejection) == (["v1"], True)


def test_it_survives_a_stop_while_it_measures_the_leader_again(tmp_path):
    stop_at("Judging v2", Job(tmp_path), Repeats([0.8, 0.9]))
    stop_at("Measuring v1 again", Job(tmp_path), Repeats([0.8, 0.9]))
    assert Job(tmp_path).search(Repeats([0.8, 0.9])).offered == ["v1", "v2"]


def test_finished_proposers_shares_and_small_gains_carry_over(tmp_path):
    def proposers():
        return Repeats([0.95], "first"), Repeats([0.9, 0.85, 0.8], "second"), Repeats([1, 1.001, 0.5], "third")

    stop_at("Judging v3", Job(tmp_path, max_variants=5), *proposers())
    stop_at("Judging v5", Job(tmp_path, max_variants=5), *proposers())
    job = Job(tmp_path, max_variants=8).search(*(last := proposers()))
    assert [each.technique for each in job.search_record.variants] == ["0.95", "0.9", "0.85", "1", "1.001"]
    assert (job.search_record.stop, last[0].led) == (Stop.SMALL_GAINS, [])


def test_a_search_that_ended_is_only_shown_again_unless_its_budget_grows(tmp_path):
    message = Job(tmp_path, max_variants=1).search(Repeats([0.9, 0.8])).outcome.message
    again = Job(tmp_path, max_variants=1).search(Repeats([0.9, 0.8]))
    assert (again.outcome.message, measured(again)) == (message, [])
    assert Job(tmp_path, max_variants=2).search(Repeats([0.9, 0.8])).offered == ["v2", "v1"]


def test_on_another_kind_of_gpu_it_begins_again(tmp_path, said):
    stop_at("Judging v3", Job(tmp_path), Repeats([0.9, 0.8, 0.7]))
    job = Job(tmp_path, MadeUpLab(gpu=MACHINE.model_copy(update={"capability": (8, 0)}))).search(Repeats([0.95]))
    assert ([path.name for path in tmp_path.glob("*.patch")], measured(job)) == (["gain_v1.patch"], [0.95])
    said(job.outcome.message)


def test_every_given_file_is_judged_first_whatever_the_stop_rules_say(tmp_path, said):
    given = {f"mine/{n}.py": patch(share) for n, share in enumerate([1, 1.001, 1.002, 0.9])}
    job = Job(tmp_path, MadeUpLab(share_of_limit=0.99), max_variants=2).search(Repeats([0.5]), given=given)
    assert (job.offered, job.outcome.choices[0].written_by_model) == (["v4"], False)
    said(job.outcome.message)
    assert all(each.verification for each in job.search_record.variants)


def test_a_file_given_later_joins_the_table_of_a_search_that_ended(tmp_path, said):
    Job(tmp_path).search(Repeats([0.9]), given={"a.py": patch(0.8)})
    job = Job(tmp_path).search(Repeats([0.9]), given={"a.py": patch(0.8), "b.py": patch(0.7), "c.py": patch(0.9)})
    assert (measured(job), job.offered) == ([0.8, 0.7], ["v3", "v1"])
    said(job.outcome.message)
