"""`doctor`: checks a set-up without changing it, and says how to fix what is wrong."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping

import requests
from github import UnknownObjectException as NotFound
from sqlalchemy.exc import DBAPIError

from liger_perf_bot.admin.setup import PERMISSIONS
from liger_perf_bot.app import WEBHOOK
from liger_perf_bot.config import repository
from liger_perf_bot.config.settings import PREFIX, Settings
from liger_perf_bot.github.app import GitHubApp
from liger_perf_bot.github.errors import GITHUB_ERRORS, describe
from liger_perf_bot.github.repo import Repo
from liger_perf_bot.inbox.events import SUBSCRIPTIONS
from liger_perf_bot.launchers.choice import launcher_for
from liger_perf_bot.launchers.local import visible_gpus
from liger_perf_bot.messages import failures
from liger_perf_bot.store import database
from liger_perf_workflows.finding import Finding
from liger_perf_workflows.llm.access import DEFAULT_MODEL, workspace_header
from liger_perf_workflows.options.values import suggestion
from liger_perf_workflows.record import Refusal
from liger_perf_workflows.request import Device, GpuFamily

_TIMEOUT_SECONDS = 15
_LOCAL_WORKFLOW = re.compile(r"""^ *uses: *["']?\./(\.github/workflows/[\w.-]+)""", re.MULTILINE)


def examine(settings: Settings) -> Iterator[Finding]:
    yield from _app(settings)
    yield from (check(settings) for check in (_database, _launcher, _model))
    if settings.launcher == "local":
        yield from _local_runner(settings)
    for name in ("command_roles", "approver_roles"):
        for role in (each for each in getattr(settings, name) if each.lower() not in repository.ROLES):
            # Any other word may be an organization's own role.
            if hint := suggestion(role, repository.ROLES):
                yield Finding("roles", f"`{role}` isn't one of GitHub's.{hint}", f"Correct {PREFIX}{name.upper()}.")


def _app(settings: Settings) -> Iterator[Finding]:
    try:
        github = GitHubApp(settings)
        app, hook = github.get("/app"), github.get("/app/hook/config")
    except Refusal as refusal:
        fix = f"Generate a key on the App's page, and name its file in {PREFIX}PRIVATE_KEY_FILE."
        yield Finding(
            "key", str(refusal), fix + (f" Delete the {PREFIX}PRIVATE_KEY line." if settings.private_key else "")
        )
        return
    except GITHUB_ERRORS as error:
        fix = f"Check {PREFIX}GITHUB_URL and the network."
        if getattr(error, "status", None) in (401, 404):
            fix = f"Check that {PREFIX}APP_ID and the key are one App's, on this GitHub, and that the clock is right."
        yield Finding("key", f"{settings.github_url} answers: {describe(error)}", fix)
        return
    yield Finding("key", f"GitHub knows it as the App {app['slug']}")
    lacking = _lacking(settings, app["permissions"])
    lacking += [f"the event {label}" for event, label in SUBSCRIPTIONS.items() if event not in app["events"]]
    fix = "Add that under Permissions & events, in the App's settings."
    yield (
        Finding("permissions", f"the App lacks {', '.join(lacking)}", fix)
        if lacking
        else Finding("permissions", "granted")
    )
    url, expected = hook.get("url") or "nowhere", (settings.public_url or "") + WEBHOOK
    right = url.endswith(expected) and hook.get("content_type") != "form"
    yield Finding(
        "webhook", f"it goes to {url}", None if right else f"Make it go to {expected}, as JSON, in the App's settings."
    )
    for name in settings.repositories:
        yield _repository(settings, github, name, f"{app['html_url']}/installations/new")


def _lacking(settings: Settings, granted: Mapping[str, str]) -> list[str]:
    needed = {name: level for name, level in PERMISSIONS.items() if name != "actions" or settings.launcher == "actions"}
    return [f"{name}: {level}" for name, level in needed.items() if granted.get(name) not in (level, "write")]


def _repository(settings: Settings, github: GitHubApp, name: str, installing: str) -> Finding:
    if name.endswith("/*"):
        return Finding(name, "not checked; list a repository by its name to have it checked")
    try:
        installation = github.get(f"/repos/{name}/installation")
        if installation["suspended_at"]:
            return Finding(name, "the installation is suspended", f"Unsuspend it at {installation['html_url']}.")
        if lacking := _lacking(settings, installation["permissions"]):
            fix = f"Once the App asks for that, accept it at {installation['html_url']}."
            return Finding(name, f"the installation lacks {', '.join(lacking)}", fix)
        return _files(settings, github.repository(installation["id"], name), name)
    except NotFound:
        return Finding(name, "the App isn't installed there", f"Install it at {installing}.")
    except GITHUB_ERRORS as error:
        return Finding(name, f"GitHub answers: {describe(error)}", "Try again.")


def _files(settings: Settings, repo: Repo, name: str) -> Finding:
    try:
        found = repository.find_policy(repo.file)
        found.checks(repo.call("GET", "")["default_branch"])
    except Refusal as mistakes:
        return Finding(name, str(mistakes), "Correct the file on the default branch.")
    if settings.launcher == "actions":
        rules = found.over(settings)
        caller = f".github/workflows/{settings.workflow_file}"
        if (content := repo.file(caller)) is None:
            return Finding(
                name, f"it has no {caller}", "Copy liger-perf.yml and run-job.yml there, from liger-perf's own."
            )
        for called in _LOCAL_WORKFLOW.findall(content.decode(errors="replace")):
            if repo.file(called) is None:
                return Finding(
                    name, f"it has no {called}, which {caller} uses", "Copy run-job.yml there, from liger-perf's own."
                )
        if GpuFamily.AUTO not in settings.slots and set(rules.runners) == {GpuFamily.AUTO}:
            return Finding(name, "none of its runners has a slot", failures.families_not_listed(settings.slots))
        if GpuFamily.AUTO not in settings.slots and (unserved := set(rules.runners) - set(settings.slots)):
            return Finding(name, f"its runners for {', '.join(unserved)} have no slots", f"Add them to {PREFIX}SLOTS.")
    return Finding(name, "installed, and its settings are sound")


def _database(settings: Settings) -> Finding:
    folder = settings.data_folder.absolute()
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        return Finding(
            "database", f"{nearest} isn't a folder that can be written", f"Change it, or {PREFIX}DATA_FOLDER."
        )
    if database.is_nearly_full(nearest):
        return Finding("database", f"the disk of {nearest} is nearly full", "Make room there.")
    url = settings.database_url.get_secret_value() if settings.database_url else None
    if url is None and not (folder / "jobs.sqlite").exists():
        return Finding("database", f"SQLite; `serve` will make it in {folder}")
    fix = f"Check that the server is up, and {PREFIX}DATABASE_URL." if url else "Restore jobs.sqlite from a backup."
    try:
        engine = database.open_engine(folder, url, _TIMEOUT_SECONDS)
        with engine.connect() as connection:
            revision = database.revision_of(connection)
            may_create = not url or connection.exec_driver_sql(_MAY_CREATE).scalar()
            if revision:
                # It changes nothing, and is rolled back.
                connection.exec_driver_sql("UPDATE alembic_version SET version_num = version_num")
        engine.dispose()
    except database.OtherSchema as schema:
        return Finding("database", schema.finding, schema.fix)
    except Refusal as refusal:
        return Finding("database", str(refusal), f"Correct {PREFIX}DATABASE_URL.")
    except DBAPIError as error:
        return Finding("database", database.cause_of(error), fix)
    newest = database.revisions()[0]
    if revision != newest and not may_create:
        return Finding("database", "its user may not create tables", "Make the user the database's owner.")
    state = f"schema {newest}" if revision == newest else f"`serve` will bring it to schema {newest}"
    return Finding("database", f"{'PostgreSQL' if url else 'SQLite'}; {state}")


_MAY_CREATE = "SELECT has_schema_privilege(current_schema(), 'CREATE')"


def _launcher(settings: Settings) -> Finding:
    subject = f"launcher {settings.launcher}"
    try:
        launcher_for(settings)
    except Refusal as refusal:
        return Finding(subject, str(refusal), f"Correct {PREFIX}LAUNCH_COMMAND and {PREFIX}STOP_COMMAND.")
    if settings.launcher == "command":
        for program in (*settings.launch_command[:1], *settings.stop_command[:1]):
            if not shutil.which(program):
                return Finding(subject, f"there is no program {program}", "Install it, or give its whole path.")
        return Finding(subject, f"{settings.launch_command[0]} is there; it wasn't run")
    if settings.launcher == "actions":
        try:
            requests.get(
                f"{settings.issuer}/.well-known/openid-configuration", timeout=_TIMEOUT_SECONDS
            ).raise_for_status()
        except requests.RequestException:
            return Finding(
                subject, f"{settings.issuer} doesn't answer", f"Let the bot reach it, or set {PREFIX}OIDC_ISSUER."
            )
        return Finding(
            subject, f"the issuer answers; the Actions variable LIGER_PERF_URL must be {settings.public_url}"
        )
    if settings.device is Device.CPU:
        return Finding(subject, "every job is a dry run on the CPU")
    return Finding(subject, f"{len(settings.gpus or visible_gpus(os.environ))} GPU(s)")


def _local_runner(settings: Settings) -> Iterator[Finding]:
    """The bot can't import the runner, so it asks the runner's own `doctor`."""
    command = [sys.executable, "-P", "-m", "liger_perf_runners", "doctor", "--device", settings.device, "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    if not done.stdout.startswith("["):
        cause = (done.stdout + done.stderr).strip().rpartition("\n")[2]
        yield Finding("runner", cause, "Run `make install`, or use another launcher.")
        return
    yield from (Finding(**each) for each in json.loads(done.stdout))


def _model(settings: Settings) -> Finding:
    if settings.anthropic_api_key is None:
        return Finding("model", f"none; with {PREFIX}ANTHROPIC_API_KEY, Claude would propose variants too")
    import anthropic

    model, key = settings.model or DEFAULT_MODEL, settings.anthropic_api_key.get_secret_value()
    api = anthropic.Anthropic(
        api_key=key, base_url=settings.anthropic_base_url, timeout=_TIMEOUT_SECONDS, max_retries=0
    )
    try:
        api.models.retrieve(model, extra_headers=workspace_header(settings.anthropic_workspace_id))
    except (anthropic.AuthenticationError, anthropic.PermissionDeniedError):
        return Finding("model", "Anthropic refuses the key", f"Put a valid one in {PREFIX}ANTHROPIC_API_KEY.")
    except anthropic.NotFoundError:
        return Finding("model", f"Anthropic has no model {model}", f"Name one that it has in {PREFIX}MODEL.")
    except anthropic.BadRequestError:
        advice = f"A key that spans workspaces needs one of them in {PREFIX}ANTHROPIC_WORKSPACE_ID."
        return Finding("model", "Anthropic refuses the request", advice)
    except anthropic.APIError as error:
        return Finding(
            "model",
            f"Anthropic can't be asked ({type(error).__name__})",
            f"Check {PREFIX}ANTHROPIC_BASE_URL and the network.",
        )
    return Finding("model", f"the key may use {model}")
