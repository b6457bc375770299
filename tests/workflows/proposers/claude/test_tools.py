import json
import re

import pytest

from fixtures.made_up import FILE, OPENING, SOURCE, Job, MadeUpLab, gate_file
from fixtures.messages_server import Error
from fixtures.model_turns import call, edit, idea, submit, turn
from liger_perf_workflows.liger.paths import Folder, kernel_names
from liger_perf_workflows.llm.agent import BadCall
from liger_perf_workflows.proposers.claude import prompt
from liger_perf_workflows.proposers.claude.reading import shown
from liger_perf_workflows.proposers.claude.tools import Read


def answers_to(model, folder, *calls):
    claude = model(turn(*calls))
    Job(folder).search(llm=claude.access)
    return claude.told(1)


def test_a_draft_goes_through_every_tool_and_is_offered_as_a_models(tmp_path, model, said):
    tools = [call(name, version="d1") for name in ("compile", "verify", "time", "profile")]
    claude = model(turn(call("read", path=FILE), edit(0.8), *tools), turn(submit()), token_budget=500_000)
    job = Job(tmp_path).search({"forward": 0.9}, llm=claude.access)
    assert [(each.variant, each.written_by_model) for each in job.outcome.choices] == [("v2", True), ("v1", False)]
    said("\n\n=====\n\n".join([*claude.results(1), *claude.results(2), job.outcome.message]))
    assert not [path for path in tmp_path.rglob("*.*") if claude.access.api_key in path.read_text()]


def test_the_first_message_has_the_source_the_profile_and_every_earlier_variant(tmp_path, model):
    claude = model()
    Job(tmp_path).search({"forward": 0.9, "technique": "more warps"}, {"wrong": "smoke"}, llm=claude.access)
    briefing, notes = (each["text"] for each in claude.told(0))
    assert f"`{FILE}`:\n\n```python\n{SOURCE}```" in briefing
    assert "reaches 50% of the memory limit" in briefing
    assert all(each in notes for each in ("more warps", "it overwrites `x`", "The version to beat is `v1`"))


def test_a_draft_may_build_on_a_variant_and_on_a_draft(tmp_path, model):
    first = edit(base="v1", find='"name"', replace='"backward": 0.7, "name"')
    second = edit(base="d1", find='"backward"', through="0.7", replace='"backward": 0.5')
    job = Job(tmp_path).search({"forward": 0.9}, llm=model(turn(first, second, submit("d2"))).access)
    (change,) = job.outcome.choices[0].patch.files.values()
    told = json.loads(change.after.removeprefix(OPENING))
    assert (change.before, told) == (SOURCE, {"forward": 0.9, "backward": 0.5, "name": "v1"})


@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        (call("shell", command="ls"), "no such tool"),
        (call("time"), "schema at `version`"),
        (call("time", version="d1", rounds=1), "schema at `rounds`"),
        (call("verify", version="v9"), "There is no version `v9`"),
        (submit("original"), "There is no draft `original`"),
        (edit(path="setup.py"), "may change only"),
        (edit(find="absent"), "occurs 0 times"),
        (edit(find=""), "occurs 16 times"),
        (edit(through="absent"), "doesn't occur after"),
        (edit(replace="def ("), "isn't Python"),
        (edit(replace="\0"), "The edited"),
        (edit(replace="{}"), "leave the original as it is"),
        (call("read", path="\ud83d"), "path"),
        (call("read", path="a" * 300), "at most 200 characters"),
        (call("read", path=FILE, first_line=9999), "The file has only"),
        (submit(hypothesis=" "), "it is empty"),
        *((submit(hypothesis=each), "may claim no") for each in ("3.4x faster.", "It saves 40 %", "Takes 12 µs.")),
    ],
)
def test_a_bad_call_gets_its_cause_and_only_a_failed_edit_stops_the_next_call(tmp_path, model, bad, complaint):
    refused, made = answers_to(model, tmp_path, bad, edit())
    assert (refused["tool_use_id"], refused["is_error"], complaint in refused["content"]) == (bad["id"], True, True)
    assert ("It was not run" if bad["name"] == "edit" else "That is draft `d1`") in made["content"]


def test_input_as_a_model_really_writes_it_is_read(tmp_path, model):
    calls = (call("read", path=each, containing=None) for each in (f"./{FILE}", "src/**", "src/"))
    sloppy = edit(path=f"./{FILE}", through=None), submit(hypothesis="It reads 2x2 tiles, and each row 3 times.")
    assert [each["is_error"] for each in answers_to(model, tmp_path, *calls, *sloppy)] == [False] * 5


def test_submitting_again_replaces_the_text(tmp_path, model):
    job = Job(tmp_path).search(llm=model(idea(0.8), turn(submit(hypothesis="One read of each row."))).access)
    assert [each.hypothesis for each in job.search_record.variants] == ["One read of each row."]


@pytest.mark.parametrize(
    ("told", "tool", "fault"),
    [
        ({"wrong": "stress"}, "verify", "Wrong. At 1024×4096 bfloat16 (script), it overwrites `x`"),
        ({"unreached": 1}, "verify", "Could not judge."),
        ({"crashes": 1}, "compile", "CompilationError"),
        ({"crashes": 1}, "time", "SIGSEGV"),
        ({"wrong": "smoke"}, "time", "It was not timed, since it is wrong"),
        ({"other": {"forward": 2}}, "time", "It breaks guardrails"),
        ({"wrong": "stress"}, "submit", "Rejected. Wrong."),
    ],
)
def test_a_tool_shows_the_fault_of_a_draft(tmp_path, model, told, tool, fault):
    trial = submit() if tool == "submit" else call(tool, version="d1")
    assert re.sub(r"\d+×\d+", "", fault) in re.sub(
        r"\d+×\d+", "", answers_to(model, tmp_path, edit(told=told), trial)[1]["content"]
    )


@pytest.mark.parametrize("tool", ["compile", "verify", "time", "profile"])
def test_a_draft_whose_source_breaks_the_rules_never_runs(tmp_path, model, tool):
    claude, lab = model(turn(edit(replace="{}\nimport socket"), call(tool, version="d1"))), MadeUpLab()
    lab.restyle = lambda patch: patch
    Job(tmp_path, lab).search(llm=claude.access)
    assert all("imports `socket`" in each for each in claude.results(1))
    assert not [each for each in lab.asked if each.patch]


def test_a_turn_has_only_so_many_calls(tmp_path, model):
    answers = answers_to(model, tmp_path, *(call("read", path=gate_file("gain")) for _ in range(9)))
    assert [each["is_error"] for each in answers] == [False] * 8 + [True]


def test_the_same_code_is_neither_drafted_nor_judged_twice(tmp_path, model):
    job = Job(tmp_path).search(llm=model(idea(0.8), idea(0.8), idea(0.7, "d2")).access)
    assert (job.offered, list(job.search_record.drafts)) == (["v2", "v1"], ["d1", "d2"])


def test_a_models_words_stay_text(tmp_path, model):
    words = "@all <img src=x> | [a](http://b)\n# c"
    claude = model(turn(edit(), submit(technique=words, hypothesis=words)), Error(400, words))
    prose = re.sub(r"`[^`\n]*`", "", Job(tmp_path).search(llm=claude.access).outcome.message)
    assert prose.count("@\u200ball &lt;img src=x&gt; \\| \\[a\\]") == 6
    assert not re.search(r"@all|<img|\n# c", prose)


def test_reading_shows_files_lists_and_lines(toy):
    def read(**given):
        return shown(Read(**given), Folder(toy), {FILE: "first\nsecond\n"})

    assert read(path=FILE, first_line=2) == "Lines 2 to 2 of 2:\nsecond"
    assert read(path="src/**/*.py").splitlines()[-1] == "src/liger_kernel/utils.py"
    assert (
        read(path="src/**/*.py", containing="def infer_device(") == "src/liger_kernel/utils.py:4: def infer_device():"
    )


@pytest.mark.parametrize(
    "path", ["../beside.py", "src/../../beside.py", "{root}/beside.py", ".hidden/a.py", "*/a.py", "a**"]
)
def test_reading_stays_inside_the_checkout_and_out_of_hidden_folders(toy, path):
    (toy / ".hidden").mkdir()
    for file in (toy.parent / "beside.py", toy / ".hidden/a.py"):
        file.write_text("secret")
    with pytest.raises(BadCall):
        shown(Read(path=path.format(root=toy.parent)), Folder(toy), {})


def test_the_instructions_name_no_kernel(liger):
    spellings = [name.replace("_", "[-_ ]?") for name in kernel_names(Folder(liger))]
    assert len(spellings) > 20
    assert not re.findall(rf"\b(?:{'|'.join(spellings)})\b", prompt.instructions(), re.IGNORECASE)
