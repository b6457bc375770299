"""Settings, `setup`, `doctor`, and what a running bot shows its operator."""

import html
import json
import logging
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import psycopg
import pytest
import requests
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from fastapi import FastAPI, Header, HTTPException
from prometheus_client.parser import text_string_to_metric_families

from liger_perf_bot.admin import doctor
from liger_perf_bot.admin.setup import Wish, register
from liger_perf_bot.config.settings import Settings
from liger_perf_bot.service import logs
from liger_perf_bot.service.loopback import serving, url_of
from liger_perf_bot.stand_in import MAINTAINER
from liger_perf_bot.stand_in.harness import github_on_loopback, settings_for
from liger_perf_bot.stand_in.world.state import key_for
from liger_perf_bot.store.database import Store
from liger_perf_workflows.record import Refusal

BOT = [sys.executable, "-m", "liger_perf_bot"]
REQUIRED = {"app_id": 1, "private_key": "key", "webhook_secret": "hush", "repositories": "a/b"}


@pytest.fixture
def github(tmp_path, described):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/README.md").touch()
    with github_on_loopback(tmp_path / "source") as github:
        github.observers.append(described)
        github.webhook_url = "http://127.0.0.1/webhook"
        yield github


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def wait_until(condition):
    give_up = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.05)


def test_from_nothing_to_a_first_answer(github, tmp_path):
    port = free_port()
    place = {
        "cwd": tmp_path,
        "text": True,
        "env": os.environ | {"LIGER_PERF_BOT_DEVICE": "cpu", "LIGER_PERF_BOT_PORT": str(port)},
    }
    options = ["--url", f"http://127.0.0.1:{port}/", "--repository", github.page(".git"), "--organization", "stand-in"]
    command = [*BOT, "setup", *options, "--github-url", github.url, "--port", "0"]
    github.permissions, github.events = {}, []
    with subprocess.Popen(command, stdout=subprocess.PIPE, **place) as setup:
        try:
            page = re.search(r"http\S+", setup.stdout.readline())[0]
            assert requests.get(page.rpartition("/")[0] + "/registered?code=1&state=guessed").status_code == 400
            action, manifest = map(html.unescape, re.findall(r'(?:action|value)="(.*?)"', requests.get(page).text))
            assert requests.post(action, {"manifest": manifest}).url.endswith("/apps/liger-perf/installations/new")
            assert setup.wait(30) == 0
        finally:
            setup.kill()
    assert (tmp_path / "liger-perf.env").stat().st_mode & 0o777 == 0o600
    checked = subprocess.run([*BOT, "doctor"], capture_output=True, **place)
    assert (checked.returncode, checked.stdout.count("ok  ")) == (0, 9), checked.stdout

    with (tmp_path / "log").open("w") as log, subprocess.Popen([*BOT, "serve"], stderr=log, **place) as server:
        try:
            wait_until(lambda: "running on" in (tmp_path / "log").read_text())
            github.fail("POST", "/comments$")
            github.add_comment(1, MAINTAINER, "/liger-perf help")
            wait_until(lambda: len(github.comments) == 2)
            server.terminate()
            assert server.wait(60) in (0, -signal.SIGTERM)
        finally:
            server.kill()
    written = (tmp_path / "log").read_text()
    events = [json.loads(line) for line in written.splitlines()]
    assert any(event.get("table") == "outbox" and "HTTP 502" in event["message"] for event in events)
    assert "Application shutdown complete." in written
    assert not [secret for secret in (github.webhook_secret, *github.tokens) if secret in written]


@pytest.mark.parametrize(
    ("url", "repositories", "cause"),
    [
        ("bot.example.org", ["a/b"], "starts with https://"),
        ("https://x", ["b"], "OWNER/NAME"),
        ("https://x", ["a/b,c/d"], "a and c"),
    ],
)
def test_setup_refuses_what_could_not_work(url, repositories, cause):
    with pytest.raises(Refusal, match=cause):
        Wish.checked(url, repositories, None, "https://github.com")


def test_setup_never_replaces_a_key(tmp_path):
    (tmp_path / "kept").write_text("A key")
    with pytest.raises(Refusal, match="may hold an App's only key"):
        register(Wish.checked("https://x", ["a/b"], None, "http://127.0.0.1"), tmp_path / "kept", 0, print)
    assert (tmp_path / "kept").read_text() == "A key"


def test_setup_reuses_an_empty_file_unless_another_is_waiting_on_it(tmp_path):
    wish, file = Wish.checked("https://x", ["a/b"], None, "http://127.0.0.1"), tmp_path / "left"
    file.touch(0o644)

    def while_waiting(_):
        assert file.stat().st_mode & 0o777 == 0o600
        register(wish, file, 0, pytest.fail)

    with pytest.raises(Refusal, match="Another `setup` is waiting"):
        register(wish, file, 0, while_waiting)


def faults(github, **changes):
    settings = Settings(**settings_for(github) | {"device": "cpu"} | changes)
    return "\n".join(str(finding) for finding in doctor.examine(settings) if finding.fix)


def test_doctor_names_each_fault_with_its_fix(github, postgres):
    assert faults(github) == faults(github, database_url=postgres.new_database()) == ""
    elsewhere = {"public_url": "http://127.0.0.1"}
    other_key = key_for("oidc").private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    for changes, fix in [
        ({"private_key": "not a key"}, "Generate a key"),
        ({"private_key": other_key}, "APP_ID and the key are one App's"),
        ({"github_url": f"http://127.0.0.1:{free_port()}"}, "Check LIGER_PERF_BOT_GITHUB_URL"),
        ({"repositories": "stand-in/Other"}, "/installations/new"),
        ({"public_url": "http://127.0.0.1:1"}, "Make it go to http://127.0.0.1:1/webhook"),
        ({"database_url": f"postgresql://me:hush@127.0.0.1:{free_port()}/x"}, "Check that the server is up"),
        ({"database_url": "mysql://me:hush@127.0.0.1/x"}, "must look like postgresql://"),
        ({"data_folder": __file__}, "isn't a folder that can be written"),
        ({"launcher": "command", "launch_command": "no-such-program {name}", **elsewhere}, "Install it"),
        ({"launcher": "actions", **elsewhere}, "it has no .github/workflows/liger-perf.yml"),
    ]:
        found = faults(github, **changes)
        assert (fix in found, found.count("FAIL"), "hush" in found) == (True, 1, False), found
    github.git.push({".github/liger-perf.yml": "\nversion: 2"})
    assert "line 2: This bot reads version 1." in faults(github)
    clash = "schedule: [{cron: 0 3 * * *, kernels: [geglu]}, {cron: 0 4 * * *, branch: main}]"
    github.git.push({".github/liger-perf.yml": clash})
    assert "`schedule` of `main`" in faults(github)
    github.permissions["contents"], github.events = "read", []
    assert "the App lacks contents: write, the event Issue comment" in faults(github)


def test_doctor_leads_from_a_bad_key_to_working_actions(github):
    assert "Delete the LIGER_PERF_BOT_PRIVATE_KEY line." in faults(github, private_key="not a key")
    actions = {"launcher": "actions", "public_url": "http://127.0.0.1", "slots": "hopper=4,ampere=1"}
    github.git.push({".github/workflows/liger-perf.yml": "jobs:\n  a:\n    uses: ./.github/workflows/run-job.yml"})
    assert "it has no .github/workflows/run-job.yml" in faults(github, **actions)
    github.git.push({".github/workflows/run-job.yml": "on: workflow_call"})
    assert "under `runners:` in `.github/liger-perf.yml`" in faults(github, **actions)
    github.git.push({".github/liger-perf.yml": "runners: {hopper: [h100]}"})
    assert faults(github, **actions) == ""


def test_doctor_asks_the_local_runner_about_its_machine(github, tmp_path, monkeypatch):
    (tmp_path / "triton-3.9.0.dist-info").mkdir()
    (tmp_path / "triton-3.9.0.dist-info/METADATA").write_text("Name: triton\nVersion: 3.9.0\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    assert "triton 3.9.0 is installed" in faults(github)


def test_doctor_finds_a_full_disk_a_read_only_database_and_a_misspelt_role(github, postgres, monkeypatch):
    assert "Did you mean `maintain`?" in faults(github, approver_roles="maintainer")
    Store(github.git.folder.parent, url := postgres.new_database()).engine.dispose()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"ALTER DATABASE {connection.info.dbname} SET default_transaction_read_only = on")
    assert "read-only" in faults(github, database_url=url)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    assert "nearly full" in faults(github)


def test_doctor_asks_anthropic_about_the_key_and_the_model(github):
    api = FastAPI()

    @api.get("/v1/models/{model}")
    def describe(model: str, authorization: str = Header()):
        if authorization != "Bearer good" or model == "gone":
            raise HTTPException(404 if model == "gone" else 401)
        return {"id": model, "type": "model"}

    with socket.create_server(("127.0.0.1", 0)) as listener, serving(api, listener):
        model = {"anthropic_base_url": url_of(listener), "anthropic_api_key": "good"}
        assert faults(github, **model) == ""
        assert "Anthropic has no model gone" in faults(github, **model, model="gone")
        assert "Anthropic refuses the key" in faults(github, **model | {"anthropic_api_key": "bad"})


@pytest.mark.parametrize(
    ("given", "api", "issuer"),
    [
        ("https://github.com/", "https://api.github.com", "https://token.actions.githubusercontent.com"),
        ("https://git.example", "https://git.example/api/v3", "https://git.example/_services/token"),
        ("https://git.example/api/v3/", "https://git.example/api/v3", "https://git.example/_services/token"),
        ("https://example.ghe.com", "https://api.example.ghe.com", "https://token.actions.example.ghe.com"),
    ],
)
def test_an_enterprises_address_gives_its_api_and_issuer(given, api, issuer):
    settings = Settings(**REQUIRED, github_url=given)
    assert (settings.github_url, settings.issuer) == (api, issuer)


@pytest.mark.parametrize("log_format", ["json", "text"])
def test_no_secret_reaches_the_log(log_format):
    formatter = logs.Formatter(Settings(**REQUIRED | {"private_key": "the-key"}, log_format=log_format))
    told = (
        "hush ghs_hush2hush2 sk-ant-hush3 Bearer hush4hush4 ?token=hush5 postgresql://me:hu@sh@db eyJa.eyJb.c the-key"
    )
    try:
        raise ValueError(told)
    except ValueError:
        line = formatter.format(logging.LogRecord("bot", logging.ERROR, "", 0, "Kept: %s", (told,), sys.exc_info()))
    assert "Kept" in line and "ValueError" in line
    assert not re.search("hush|hu@|sh@|eyJ|the-key", line)


def test_metrics_show_jobs_and_deliveries(stand_in, thread):
    thread.comment("/liger-perf tune geglu").wait_for_checkpoint()
    families = text_string_to_metric_families(requests.get(f"{stand_in.bot.settings.runner_url}/metrics").text)
    values = {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}
    assert values["liger_perf_jobs", "awaiting_approval"] == values["liger_perf_deliveries_total", "stored"] == 1
    assert values["liger_perf_states_entered_total", "running"] == 1
    assert values["liger_perf_backlog", "outbox"] == values["liger_perf_jobs", "running"] == 0
