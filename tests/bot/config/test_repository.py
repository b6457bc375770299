import re

import pytest

from fixtures import ROOT
from liger_perf_bot.config.repository import FILE, LARGEST_FILE, MISNAMED_FILE, Policy, parse_policy
from liger_perf_bot.config.settings import Settings
from liger_perf_bot.stand_in import MAINTAINER, READER, State, User
from liger_perf_bot.stand_in.world.state import REPOSITORY
from liger_perf_bot.store.database import latest_job
from liger_perf_workflows.record import Refusal

EXAMPLE = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/repository.md").read_text(), re.DOTALL)[1]


def test_the_manuals_example_is_read_and_survives_the_store():
    policy = parse_policy(EXAMPLE.encode())
    assert Policy.model_validate(policy.model_dump(mode="json", exclude_defaults=True)) == policy
    rules = policy.over(Settings.model_construct())
    assert (rules.variants, rules.stage_seconds, rules.model_tokens, rules.checkpoint_seconds) == (
        16,
        5400,
        500_000,
        259_200,
    )
    assert rules.runners["hopper"] == ("self-hosted", "h100")
    assert (rules.approvers.include("x", "write"), rules.commanders.include("x", "write")) == (False, True)


@pytest.mark.parametrize(
    "content",
    [
        EXAMPLE.replace("\n", "\r\n").encode("utf-8-sig"),
        EXAMPLE.encode("utf-16"),
        f"---\n{EXAMPLE}# caf\u00e9\n---\n".encode("cp1252"),
        EXAMPLE.replace("  ", "\u00a0\u00a0").encode(),
        EXAMPLE.replace("checkpoint_expiry: 3d", "Checkpoint-Expiry: '3 days'").replace("500000", "500,000").encode(),
        EXAMPLE.replace("[self-hosted, h100]", "self-hosted, h100").replace("maintain", "Maintain").encode(),
    ],
    ids=["windows", "utf-16", "code page", "no-break spaces", "spelling", "commas"],
)
def test_ways_to_save_the_same_file(content):
    assert parse_policy(content) == parse_policy(EXAMPLE.encode())


@pytest.mark.parametrize("content", [b"", b"# Nothing yet\n", b"budgets:\n"])
def test_an_empty_file_leaves_the_defaults(content):
    assert parse_policy(content) == Policy()


def test_entries_for_one_branch_and_gpu_are_one_check():
    policy = parse_policy(b"defaults: {gpu: hopper}\nschedule: [0 3 * * *, {cron: 0 9 * * 1, gpu: Hopper}]")
    ((place, check),) = policy.checks("main").items()
    assert (place, check.cron) == (("main", "hopper"), ("0 3 * * *", "0 9 * * 1"))


def test_a_repository_cannot_raise_the_operators_budgets():
    policy = parse_policy(b"budgets: {stage_time: 9d, model_tokens: 9000000000, jobs_per_person: 99}")
    assert policy.over(Settings.model_construct()) == Policy().over(Settings.model_construct())


@pytest.mark.parametrize(
    ("content", "mistake"),
    [
        ("version: 1\napprovrs: [admin]", "line 2: `approvrs` isn't a setting here. Did you mean `approvers`?"),
        ("approvers:\n  - admin\n  - maintainer", "line 3: `maintainer` isn't one of GitHub's roles"),
        ("approvers:\n  users: [@someone]", "line 2: A value can't start with `@`"),
        ("approvers:\n  users: [org/team]", "line 2: `org/team` isn't a person's login"),
        ("runners:\n  hoper: [gpu]", "line 2: `hoper` isn't a GPU family (ampere, hopper, blackwell, auto). Did you"),
        ("\napprovers: []", "line 2: `approvers` names nobody."),
        ("\napprovers:\n  # - admin", "line 2: `approvers` names nobody."),
        ("\napprovers:\n  users:\n  # - bob", "line 2: `approvers` names nobody."),
        ("runners:\n  hopper: self-hosted h100", "line 2: `self-hosted h100` has a space in a label."),
        ("runners:\n  hopper: []", "line 2: `hopper` can't be empty."),
        ("runners:\n  hopper: [\u201ch100\u201d]", "line 2: `\u201ch100\u201d` isn't a runner's label."),
        ("runners:\n  hopper: [gpu\nversion: 1", "line 2: This isn't valid YAML"),
        ("```yaml\nversion: 1\n```", "line 1: There is a backtick."),
        ("budgets:\n\tvariants: 4", "line 2: There is a tab."),
        ("budgets:\n  variants: 65", "line 2: `variants` should be less than or equal to 64."),
        ("budgets:\n  model_tokens: 500.000", "line 2: `500.000` isn't a whole number"),
        ("budgets: 4", "line 1: `budgets` must hold `key: value` lines."),
        ("\ncheckpoint_expiry: 7", "line 2: `7` isn't a time."),
        ("version: 1\n\nversion: 1", "line 3: `version` is given twice; the first is on line 1."),
        ("version: 2", "line 1: This bot reads version 1."),
        ("defaults:\n  goal: speed\n  scope: backwrd", "line 3: `scope` can't be `backwrd`"),
        ("budgets: {variants: 4}\ndefaults: {variants: 8}", "line 2: The default is over the budget of 4 variants."),
        ("\nauto_bench: true", "line 2: This takes roles, like"),
        ("\nschedule: nightly", "line 2: `nightly` isn't a cron line."),
        ("\nschedule: 0 0 3 * * *", "line 2: `0 0 3 * * *` isn't a cron line."),
        ("schedule:\n  cron: */30 * * * *", "line 2: A value that starts with `*`"),
        (
            "schedule:\n- cron: 0 3 * * *\n- cron: 0 24 * * *",
            "line 3: The cron line `0 24 * * *` has a bad hour field.",
        ),
        ("schedule:\n  cron: 0 3 * * *\n  basline: v1", "line 3: `basline` isn't a setting here. Did you mean `base"),
        ("schedule:\n  cron: 0 3 * * *\n  gpu: h100", "line 3: `gpu` takes a family, not a card"),
        ("schedule:\n  cron: 0 3 * * *\n  branch: a/../../b", "line 3: `a/../../b` isn't a branch"),
        ("schedule:\n- branch: main", "line 2: `cron` is missing."),
        ("schedule:\n- 0 3 * * *\n- cron: 0 9 * * *\n  baseline: v1", "line 3: Entries for one branch and GPU"),
        ("- admin", "line 1: The file must hold `key: value` lines."),
        ("version: 1\n---\nversion: 1", "line 3: A second document starts here."),
        ("a: &a [*a, *a, *a]", "nested too deeply or holds too many values"),
        ("[" * 5000, "line 1: "),
        ("version: 1\n\0", "line 2: There is a control character."),
        ("#" * (LARGEST_FILE + 1), "is larger than 32 KB."),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_is_named_with_its_line(content, mistake):
    with pytest.raises(Refusal, match=re.escape(mistake)) as refusal:
        parse_policy(content.encode())
    assert len(str(refusal.value).splitlines()) == 1


def test_the_default_branchs_file_decides_who_may_and_how_much(start, said):
    settings = "commanders: {users: [Reader]}\napprovers: [admin]\nbudgets: {variants: 4}\ndefaults: {auto: yes}\n"
    stand_in = start(files={FILE: settings})
    thread = stand_in.pull_request({FILE: "commanders: [maintain]\napprovers: [maintain]"})
    said(thread.comment("/liger-perf tune geglu").last_answer)
    said(thread.comment("/liger-perf tune geglu variants=5", by=READER).last_answer)
    table = thread.comment("/liger-perf tune geglu", by=READER).wait_for_checkpoint()
    with stand_in.bot.store.session() as session:
        request = stand_in.bot.request_of(latest_job(session, REPOSITORY, thread.number))
    assert (request.max_variants, request.autonomous) == (4, True)
    stand_in.push({FILE: "approvers: [maintain]"})
    table.react("-1", by=MAINTAINER)
    assert thread.wait_for_end().state is State.REJECTED


def test_a_mistake_stops_new_jobs_but_not_the_steering_of_old_ones(start, said):
    stand_in = start(files={FILE: "commanders: [maintain]"})
    thread = stand_in.thread()
    thread.comment("/liger-perf tune geglu").wait_for_checkpoint()
    stand_in.push({FILE: "commanders: [maintain]\n'@all <b>': 1"})
    said(thread.comment("/liger-perf retry").last_answer)
    said(thread.comment("/liger-perf cancel", by=User("writer", "write")).last_answer)
    assert thread.comment("/liger-perf cancel").job.state is State.CANCELLED


def test_a_misnamed_file_stops_new_jobs(start):
    thread = start(files={MISNAMED_FILE: "commanders: [admin]"}).thread().comment("/liger-perf tune geglu")
    assert f"Rename it to `{FILE}`." in thread.last_answer
    assert thread.job_if_any() is None


def test_a_retry_keeps_to_a_lowered_budget(stand_in, thread):
    thread.comment("/liger-perf tune geglu variants=6")
    stand_in.push({FILE: "budgets: {variants: 2}"})
    thread.comment("/liger-perf retry")
    with stand_in.bot.store.session() as session:
        assert latest_job(session, REPOSITORY, thread.number).request_json["max_variants"] == 2
