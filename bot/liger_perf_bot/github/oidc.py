"""Checks that a runner is the very workflow run that the bot dispatched."""

from functools import cached_property
from typing import Any

import jwt
import requests

from liger_perf_bot.config.settings import Settings
from liger_perf_bot.store.tables import Job
from liger_perf_workflows.record import Refusal

_TIMEOUT_SECONDS = 10
_CLOCK_SKEW_SECONDS = 60


class IssuerAway(Exception):
    pass


class Verifier:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def claims(self, token: str) -> dict[str, Any]:
        """Raises `Refusal` unless GitHub signed it for this bot."""
        try:
            return jwt.decode(
                token,
                self._keys.get_signing_key_from_jwt(token).key,
                algorithms=["RS256"],
                audience=self._settings.runner_url,
                issuer=self._settings.issuer,
                leeway=_CLOCK_SKEW_SECONDS,
                options={"require": ["exp", "iat", "iss", "aud"]},
            )
        except (jwt.PyJWKClientConnectionError, requests.RequestException) as error:
            raise IssuerAway from error
        except jwt.PyJWTError as error:
            raise Refusal(str(error)[:200].rstrip(".")) from None

    def check_run(self, claims: dict[str, Any], job: Job, run: int) -> None:
        workflow = f"{job.repository}/.github/workflows/{self._settings.workflow_file}@refs/heads/{job.default_branch}"
        expected = {
            # A job of schema 0001 doesn't know the id. The workflow's path holds the repository's name.
            "repository_id": job.repository_id or claims.get("repository_id"),
            "workflow_ref": workflow,
            "event_name": "workflow_dispatch",
            "run_id": run,
            # Whoever can rerun a workflow must not be able to take the job that way.
            "run_attempt": 1,
        }
        for name, value in expected.items():
            if str(claims.get(name)) != str(value):
                raise Refusal(f"its `{name}` isn't that of the run that the bot dispatched")

    @cached_property
    def _keys(self) -> jwt.PyJWKClient:
        reply = requests.get(f"{self._settings.issuer}/.well-known/openid-configuration", timeout=_TIMEOUT_SECONDS)
        reply.raise_for_status()
        return jwt.PyJWKClient(reply.json()["jwks_uri"], timeout=_TIMEOUT_SECONDS)
