"""The routes that a runner calls. Its token opens them only while its attempt is the job's current one."""

import time
from collections.abc import Iterator
from typing import Annotated, TypeVar

from fastapi import APIRouter, Depends, Header, HTTPException, Response
from fastapi.responses import FileResponse
from pydantic import ValidationError
from sqlalchemy import ColumnElement, select, update

from liger_perf_bot import messages
from liger_perf_bot.artifacts import write_whole
from liger_perf_bot.bodies import body_within
from liger_perf_bot.bot import Bot
from liger_perf_bot.github_app import GITHUB_ERRORS, describe, is_lasting
from liger_perf_bot.handlers.attempts import token_digest
from liger_perf_bot.store.tables import Attempt, State
from liger_perf_workflows import archive, wire
from liger_perf_workflows.record import Record, Refusal

R = TypeVar("R", bound=Record)

_SmallBody = Annotated[bytes, Depends(body_within(64 * 2**10))]
_Upload = Annotated[bytes, Depends(body_within(archive.MOST_BYTES))]


def routes(bot: Bot) -> APIRouter:
    router = APIRouter()

    def current_attempt(authorization: Annotated[str, Header()] = "") -> Iterator[Attempt]:
        digest = token_digest(authorization.removeprefix("Bearer "))
        with bot.store.session() as session:
            attempt = session.scalars(select(Attempt).where(Attempt.token_digest == digest)).first()
            if attempt is None:
                raise HTTPException(401, messages.unknown_token())
            if attempt.stage.job.state is not State.RUNNING or attempt.stage.job.fence != attempt.fence:
                raise HTTPException(wire.FENCED, messages.attempt_over())
            # Gives the connection back while a large body is on its way.
            session.commit()
            yield attempt

    Current = Annotated[Attempt, Depends(current_attempt)]

    def renew(attempt: Attempt, condition: ColumnElement[bool], **values: object) -> bool:
        values["lease_until"] = time.time() + bot.settings.lease_seconds
        with bot.store.engine.begin() as connection:
            changed = connection.execute(update(Attempt).where(Attempt.id == attempt.id, condition).values(values))
            return changed.rowcount == 1

    @router.post(wire.CLAIM)
    def claim(attempt: Current, body: _SmallBody) -> wire.Assignment:
        runner, job = _read(wire.Claim, body).runner, attempt.stage.job
        if not renew(attempt, Attempt.runner.is_(None) | (Attempt.runner == runner), runner=runner):
            raise HTTPException(wire.FENCED, messages.attempt_taken())
        return wire.Assignment(
            workflow=job.workflow,
            stage=attempt.stage.name,
            request=job.request,
            commit=job.commit,
            device=bot.settings.device,
            approval=attempt.stage.approval,
            lease_seconds=bot.settings.lease_seconds,
        )

    @router.get(wire.SOURCE)
    def source(attempt: Current) -> FileResponse:
        job = attempt.stage.job
        file = bot.artifacts.source_file(job.commit)
        if not file.exists():
            try:
                write_whole(file, bot.repo(job).tarball(job.commit))
            except GITHUB_ERRORS as error:
                raise HTTPException(
                    424 if is_lasting(error) else 502, messages.github_refused(describe(error))
                ) from None
        return FileResponse(file)

    @router.get(wire.WORKSPACE)
    def download(attempt: Current) -> Response:
        return Response(bot.artifacts.latest_upload(attempt.stage.job), media_type="application/x-tar")

    @router.put(wire.WORKSPACE, status_code=204)
    def upload(attempt: Current, body: _Upload) -> None:
        if not renew(attempt, Attempt.ending.is_(None)):
            raise HTTPException(wire.FENCED, messages.attempt_over())
        try:
            bot.artifacts.keep_upload(attempt.stage.job, attempt.fence, body)
        except Refusal as refusal:
            raise HTTPException(422, str(refusal)) from None

    @router.post(wire.HEARTBEAT, status_code=204)
    def heartbeat(attempt: Current, body: _SmallBody) -> None:
        news = _read(wire.Heartbeat, body).model_dump(mode="json")
        renew(attempt, Attempt.ending.is_(None), **{name: value for name, value in news.items() if value})

    @router.post(wire.RESULT, status_code=204)
    def report(attempt: Current, body: _SmallBody) -> None:
        result = _read(wire.Result, body)
        renew(attempt, Attempt.ending.is_(None), ending=result.ending, cause=result.cause)
        bot.news.set()

    return router


def _read(kind: type[R], body: bytes) -> R:
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        raise HTTPException(422, messages.unreadable_body(kind.__name__, error.errors()[0]["msg"])) from None
