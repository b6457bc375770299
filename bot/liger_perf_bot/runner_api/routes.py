"""The routes that a runner calls. Its token opens them only while its attempt is the job's current one."""

import json
import time
import zlib
from dataclasses import dataclass
from typing import Annotated, TypeVar

from fastapi import APIRouter, Depends, Header, HTTPException, Response
from fastapi.responses import FileResponse
from pydantic import ValidationError
from sqlalchemy import ColumnElement, Connection, select, update

from liger_perf_bot.context import Bot
from liger_perf_bot.github import oidc
from liger_perf_bot.github.errors import GITHUB_ERRORS, describe, is_lasting
from liger_perf_bot.jobs import attempts
from liger_perf_bot.jobs.attempts import digest
from liger_perf_bot.jobs.commits import source_cache
from liger_perf_bot.messages import failures, http_errors
from liger_perf_bot.runner_api import claims, llm_relay
from liger_perf_bot.service.request_body import body_within
from liger_perf_bot.store import workspaces
from liger_perf_bot.store.tables import Attempt, Job, Stage, Upload
from liger_perf_workflows import archive, wire
from liger_perf_workflows.llm.access import DEFAULT_MODEL
from liger_perf_workflows.record import Record, Refusal

R = TypeVar("R", bound=Record)

LARGEST_MESSAGE = 64 * 2**10

_SmallBody = Annotated[bytes, Depends(body_within(LARGEST_MESSAGE))]
_Upload = Annotated[bytes, Depends(body_within(archive.MOST_BYTES))]


@dataclass(frozen=True)
class _Caller:
    attempt: int
    job: int


def _credential(authorization: Annotated[str, Header()] = "") -> str:
    return authorization.removeprefix("Bearer ")


_Credential = Annotated[str, Depends(_credential)]


def routes(bot: Bot) -> APIRouter:
    router, verifier, engine = APIRouter(), oidc.Verifier(bot.settings), bot.store.engine

    def current_caller(token: _Credential) -> _Caller:
        """Named before any body, so that a stranger's upload isn't read."""
        by_token = (
            select(Attempt.id, Stage.job_id, Attempt.closed).join(Stage).where(Attempt.token_digest == digest(token))
        )
        with engine.connect() as connection:
            found = connection.execute(by_token).first()
        if found is None:
            raise HTTPException(401, http_errors.unknown_token())
        if found.closed:
            raise HTTPException(wire.FENCED, http_errors.attempt_over())
        return _Caller(found.id, found.job_id)

    Current = Annotated[_Caller, Depends(current_caller)]

    def renew(connection: Connection, caller: _Caller, **values: object) -> bool:
        """Checks the attempt again, and holds it open until the transaction ends."""
        under_way = update(Attempt).where(Attempt.id == caller.attempt, ~Attempt.closed, Attempt.ending.is_(None))
        lease_until = time.time() + bot.settings.lease_seconds
        return connection.execute(under_way.values(lease_until=lease_until, **values)).rowcount == 1

    def job_of(caller: Current) -> int:
        return caller.job

    @router.post(wire.CLAIM)
    def claim(credential: _Credential, body: _SmallBody) -> wire.Assignment:
        if _protocol(body) != wire.PROTOCOL:
            raise HTTPException(422, http_errors.other_protocol(wire.PROTOCOL))
        return claims.grant(bot, verifier, credential, _read(wire.Claim, body))

    @router.get(wire.SOURCE)
    def source(caller: Current, commit: str = "") -> FileResponse:
        with bot.store.session() as session:
            job = session.get_one(Job, caller.job)
        if commit != job.commit and commit not in bot.request_of(job).other_commits:
            raise HTTPException(403, http_errors.not_the_jobs_commit())
        try:
            return FileResponse(source_cache.archive_of(bot, job, commit))
        except GITHUB_ERRORS as error:
            bot.github.learn_from(error)
            raise HTTPException(424 if is_lasting(error) else 502, failures.github_refused(describe(error))) from None

    @router.get(wire.WORKSPACE)
    def download(caller: Current) -> Response:
        with bot.store.session() as session:
            return Response(workspaces.latest_upload(session, caller.job), media_type="application/x-tar")

    @router.put(wire.WORKSPACE, status_code=204)
    def upload(caller: Current, body: _Upload) -> None:
        archive.read(body)
        insert = bot.store.insert(Upload).values(job_id=caller.job, deflated_tar=zlib.compress(body, 1))
        with engine.begin() as connection:
            if not renew(connection, caller):
                raise HTTPException(wire.FENCED, http_errors.attempt_over())
            newer = {"deflated_tar": insert.excluded.deflated_tar}
            connection.execute(insert.on_conflict_do_update(index_elements=["job_id"], set_=newer))

    @router.post(wire.HEARTBEAT, status_code=204)
    def heartbeat(caller: Current, body: _SmallBody) -> None:
        news = _read(wire.Heartbeat, body).model_dump(mode="json")
        with engine.begin() as connection:
            renew(connection, caller, **{name: value for name, value in news.items() if value})

    @router.post(wire.RESULT, status_code=204)
    def report(caller: Current, body: _SmallBody) -> None:
        result = _read(wire.Result, body)
        with engine.begin() as connection:
            renew(connection, caller, ending=result.ending, cause=result.cause)
        attempts.wake(bot, caller.job)

    router.include_router(llm_relay.routes(_upstream(bot), job_of, _ledger(bot)))
    return router


def _upstream(bot: Bot) -> llm_relay.Upstream | None:
    key, model = bot.settings.anthropic_api_key, bot.settings.model or DEFAULT_MODEL
    url, workspace_id = bot.settings.anthropic_base_url, bot.settings.anthropic_workspace_id
    return llm_relay.Upstream(key.get_secret_value(), model, url, workspace_id) if key else None


def _ledger(bot: Bot) -> llm_relay.Ledger:
    def add(job: int, tokens: int, *conditions: ColumnElement[bool]) -> bool:
        change = update(Job).where(Job.id == job, *conditions).values(model_tokens=Job.model_tokens + tokens)
        with bot.store.engine.begin() as connection:
            return connection.execute(change).rowcount == 1

    def reserve(job: int, tokens: int) -> bool:
        with bot.store.session() as session:
            budget = bot.rules_of(session.get_one(Job, job)).model_tokens
        return add(job, tokens, Job.model_tokens + tokens <= budget)

    def refund(job: int, tokens: int) -> None:
        add(job, -tokens)

    return llm_relay.Ledger(reserve, refund)


def _protocol(body: bytes) -> object:
    try:
        return json.loads(body).get("protocol")
    except (ValueError, AttributeError, RecursionError):
        return None


def _read(kind: type[R], body: bytes) -> R:
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        raise Refusal(http_errors.unreadable_body(kind.__name__, error.errors()[0]["msg"])) from None
