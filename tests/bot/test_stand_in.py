import subprocess
from dataclasses import replace

import pytest
from openapi_core.exceptions import OpenAPIError

from liger_perf_bot.stand_in.world.git import GitRepository
from liger_perf_bot.stand_in.world.state import API, REPOSITORY, Call, Exchange
from tests.bot import official


def source_in(folder):
    (folder / "__pycache__").mkdir(parents=True)
    (folder / "__pycache__/kernel.pyc").write_text("litter")
    (folder / ".gitignore").write_text("*.csv\n")
    (folder / "data.csv").write_text("rows")
    return folder


def test_a_release_is_imported_whole_and_always_as_the_same_commit(tmp_path):
    source = source_in(tmp_path / "release")
    first, second = (GitRepository(tmp_path / name, source) for name in ("first.git", "second.git"))
    assert first.head() == second.head()
    assert first.read("data.csv") == b"rows"
    assert first.read("__pycache__/kernel.pyc") is None


def test_a_checkout_is_imported_without_its_ignored_files_and_left_unchanged(tmp_path):
    source = source_in(tmp_path / "checkout")
    subprocess.run(["git", "init", "--quiet", source], check=True)
    before = sorted(source.rglob("*"))
    repository = GitRepository(tmp_path / "origin.git", source)
    assert repository.read(".gitignore") == b"*.csv\n"
    assert repository.read("data.csv") is None
    assert sorted(source.rglob("*")) == before


@pytest.mark.parametrize(
    ("method", "path", "request_body", "status", "reply"),
    [
        ("POST", "/issues/1/comments", b'{"text": "Hi"}', 422, b'{"message": "No", "documentation_url": ""}'),
        ("POST", "/issues/1/comments", b'{"body": "Hi"}', 201, b'{"id": 1}'),
        ("PATCH", "/git/ref/heads/main", b"{}", 404, b'{"message": "No"}'),
        ("GET", "/pulls?branch=main", b"", 200, b"[]"),
        ("GET", "/pulls", b"", 201, b"[]"),
    ],
)
def test_the_check_against_githubs_description_can_fail(method, path, request_body, status, reply):
    route, _, query = f"{API}/repos/{REPOSITORY}{path}".partition("?")
    with pytest.raises((OpenAPIError, AssertionError)):
        official.check(Exchange(Call(method, route, status), query, request_body, reply, {}, is_fault=False))


def test_a_file_that_is_asked_for_under_a_former_name_is_on_one_of_githubs_routes():
    call = Call("GET", f"{API}/repos/stand-in/Second/contents/.github/liger-perf.yml", 301)
    official.check(Exchange(call, "", b"", b'{"message": "Moved"}', {}, is_fault=True))
    with pytest.raises(AssertionError, match="no route"):
        official.check(Exchange(replace(call, path=call.path.replace("contents", "files")), "", b"", b"", {}, True))


def test_a_call_that_a_rename_overtakes_is_still_answered(stand_in, thread):
    github = stand_in.github
    thread.comment("/liger-perf status")
    github.rename("Second")
    thread.settle()

    def rename_once(method, path):
        if method == "POST" and path.endswith("/comments"):
            github.intercept = None
            github.rename("Third")

    github.intercept = rename_once
    assert "Start a line" in thread.comment("/liger-perf help").last_answer
    assert {call.status for call in github.calls if call.method == "POST" and call.path.endswith("/comments")} == {201}
