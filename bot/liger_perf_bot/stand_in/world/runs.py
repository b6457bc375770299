"""The stand-in's Actions: it reads a dispatched workflow from the repository, and runs its steps."""

import json
import os
import re
import secrets
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import jwt
import yaml

from liger_perf_bot.stand_in.world.state import REPOSITORY_ID, Json, Records, ids, key_for

ISSUER = "/_services/token"
KEY_ID = "stand-in"

_EXPRESSION = re.compile(r"\$\{\{\s*(?:fromJSON\()?(inputs|vars)\.(\w+)\)?\s*\}\}")


class BadDispatch(Exception):
    pass


@dataclass
class Run:
    workflow: str
    title: str
    labels: list[str]
    # The job's one step.
    script: str
    variables: dict[str, str]
    may_ask_for_token: bool
    log: Path
    id: int = field(default_factory=lambda: next(ids))
    request_token: str = field(default_factory=lambda: secrets.token_hex(16))
    process: subprocess.Popen[bytes] | None = None
    cancelled: bool = False

    @property
    def conclusion(self) -> str | None:
        if self.process is None or (status := self.process.poll()) is None:
            return "cancelled" if self.cancelled and self.process is None else None
        return "cancelled" if self.cancelled else "failure" if status else "success"


class Actions:
    def __init__(self, github: Records) -> None:
        self._github = github
        self.runs: list[Run] = []
        self.variables: dict[str, str] = {}
        # The labels of each self-hosted runner. A run that none of them matches stays queued.
        self.runners: list[set[str]] = []
        self.runner_environment = {"PATH": os.environ.get("PATH", os.defpath)}
        self.names_its_runs = True

    def dispatch(self, workflow: str, inputs: Json) -> Run:
        caller = self._workflow(f".github/workflows/{workflow}", "workflow_dispatch", inputs)
        (call,) = caller["jobs"].values()
        passed = {name: self._filled(value, inputs) for name, value in call["with"].items()}
        (job,) = self._workflow(call["uses"].removeprefix("./"), "workflow_call", passed)["jobs"].values()
        (step,) = job["steps"]
        run = Run(
            workflow=workflow,
            title=self._filled(caller["run-name"], inputs),
            labels=json.loads(self._filled(job["runs-on"], passed)),
            script=self._filled(step["run"], passed),
            variables={name: self._filled(value, passed) for name, value in step["env"].items()},
            may_ask_for_token=all(each.get("permissions", {}).get("id-token") == "write" for each in (call, job)),
            log=self._github.git.folder.with_name(f"run-{len(self.runs)}.log"),
        )
        self.runs.append(run)
        if any(labels.issuperset(run.labels) for labels in self.runners):
            self.start(run)
        return run

    def start(self, run: Run) -> None:
        oidc = {
            "ACTIONS_ID_TOKEN_REQUEST_URL": f"{self._github.url}{ISSUER}/runs/{run.id}?api-version=2.0",
            "ACTIONS_ID_TOKEN_REQUEST_TOKEN": run.request_token,
        }
        environment = self.runner_environment | run.variables | (oidc if run.may_ask_for_token else {})
        with run.log.open("wb") as log:
            run.process = subprocess.Popen(
                ["bash", "-e", "-c", run.script],
                env=environment,
                cwd=run.log.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def cancel(self, run: Run, with_signal: int = signal.SIGINT) -> None:
        run.cancelled = True
        if run.process and run.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(run.process.pid, with_signal)

    def close(self) -> None:
        for run in self.runs:
            if run.process:
                self.cancel(run, signal.SIGKILL)
                run.process.wait()

    def token(self, run: Run, audience: str, signed_with: str = "oidc", **changes: object) -> str:
        now = int(time.time())
        claims = {
            "iss": self._github.url + ISSUER,
            "aud": audience,
            "iat": now,
            "exp": now + 300,
            "repository": self._github.name,
            "repository_id": str(REPOSITORY_ID),
            "event_name": "workflow_dispatch",
            "workflow_ref": f"{self._github.name}/.github/workflows/{run.workflow}"
            f"@refs/heads/{self._github.git.default_branch}",
            "run_id": str(run.id),
            "run_attempt": "1",
        }
        return jwt.encode(claims | changes, key_for(signed_with), "RS256", {"kid": KEY_ID})

    def _workflow(self, path: str, trigger: str, inputs: Json) -> Json:
        if (content := self._github.git.read(path)) is None:
            raise FileNotFoundError(path)
        workflow: Json = yaml.load(content, yaml.BaseLoader)
        if trigger not in workflow["on"]:
            raise BadDispatch(f"Workflow does not have '{trigger}' trigger")
        if differing := set(inputs) ^ set(workflow["on"][trigger]["inputs"]):
            raise BadDispatch(f"Unexpected or missing inputs: {sorted(differing)}")
        return workflow

    def _filled(self, text: str, inputs: Json) -> str:
        contexts = {"inputs": inputs, "vars": self.variables}
        return _EXPRESSION.sub(lambda found: str(contexts[found[1]].get(found[2], "")), text)
