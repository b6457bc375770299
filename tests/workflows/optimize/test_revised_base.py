"""Dropping a later change must not lose an earlier one that only passes with its help."""

import pytest

from fixtures.made_up import FILE, Job, MadeUpLab, Offers, behaviour
from liger_perf_workflows.revision import Change, Revision
from liger_perf_workflows.search.base import base_for, base_on

KEPT, DROPPED = Change(key="kept", words="more warps"), Change(key="dropped", words="a wider grid")


class Mends(Offers):
    """Its first variant breaks a guardrail. Its changes on top of that mend it, and gain a little alone too."""

    def propose(self, lab, notebook):
        if notebook.search_record.revised:
            base = base_for(lab, notebook, "the mender")
        else:
            yield from super().propose(lab, notebook)
            base = base_on(lab, notebook, notebook.ranking.named("v1"))
        changes = [each for each in (KEPT, DROPPED) if notebook.ranking.allows(each.key)]
        source = base.sources[FILE] + f'def mended(): {{"backward": {1 - len(changes) / 10}}}\n'
        yield base.variant(notebook, "the mender", changes, "It helps.", {FILE: source}, [])


class Stricter(MadeUpLab):
    def _Verify(self, experiment):
        evidence = super()._Verify(experiment)
        faults = ["it overwrites `x`"] * (behaviour(experiment.patch)["backward"] > 1)
        return evidence.model_copy(update={"cases": [e.model_copy(update={"faults": faults}) for e in evidence.cases]})


@pytest.mark.parametrize(("lab", "backward"), [(MadeUpLab, 0.9), (Stricter, 0.8)])
def test_it_is_kept_or_the_variant_stays_as_it_was(tmp_path, lab, backward):
    job = Job(tmp_path).search(proposer := Mends([{"forward": 0.5, "backward": 1.2}]))
    revision = Revision(by="a-maintainer", text="drop 3", left_out=[DROPPED])
    job.request, job.lab = job.request.model_copy(update={"revisions": [revision]}), lab()
    told = behaviour(job.search(proposer).outcome.choices[0].patch)
    assert (told["forward"], told["backward"], "unchanged" in job.outcome.message) == (0.5, backward, lab is Stricter)
