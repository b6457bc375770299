"""A runner's first call: it proves that it was launched, and is told its job."""

import time

from fastapi import HTTPException
from sqlalchemy import func, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from liger_perf_bot.context import Bot
from liger_perf_bot.github import oidc
from liger_perf_bot.jobs.attempts import digest
from liger_perf_bot.messages import http_errors
from liger_perf_bot.store.tables import Attempt, Job, Origin, Stage
from liger_perf_workflows import wire
from liger_perf_workflows.llm.access import DEFAULT_MODEL, Allowance
from liger_perf_workflows.record import Refusal


def grant(bot: Bot, verifier: oidc.Verifier, credential: str, claim: wire.Claim) -> wire.Assignment:
    with bot.store.session() as session:
        if claim.launch is None:
            attempt = session.scalars(select(Attempt).where(Attempt.ticket_digest == digest(credential))).first()
        else:
            attempt = _proven_by_oidc(session, verifier, credential, claim.launch)
        if attempt is None:
            raise HTTPException(401, http_errors.unknown_token())
        if attempt.closed:
            raise HTTPException(wire.FENCED, http_errors.attempt_over())
        token, now = digest(claim.token), time.time()
        unclaimed = update(Attempt).where(
            Attempt.id == attempt.id, ~Attempt.closed, Attempt.token_digest.is_(None) | (Attempt.token_digest == token)
        )
        lease = {"claimed_at": func.coalesce(Attempt.claimed_at, now), "lease_until": now + bot.settings.lease_seconds}
        assignment = _assignment(bot, attempt.stage)
    try:
        with bot.store.engine.begin() as connection:
            if connection.execute(unclaimed.values(token_digest=token, **lease)).rowcount == 1:
                return assignment
    except IntegrityError:
        pass  # The token is another attempt's.
    raise HTTPException(wire.FENCED, http_errors.attempt_taken())


def _proven_by_oidc(session: Session, verifier: oidc.Verifier, token: str, launch: str) -> Attempt | None:
    attempt = session.scalars(select(Attempt).where(Attempt.name == launch)).first()
    if attempt is None or attempt.dispatch is None:
        return None
    if attempt.closed:
        return attempt
    try:
        claims = verifier.claims(token)
        if attempt.dispatch.github_id is None:
            raise HTTPException(503, http_errors.run_not_known_yet())
        verifier.check_run(claims, attempt.stage.job, attempt.dispatch.github_id)
    except oidc.IssuerAway:
        raise HTTPException(503, http_errors.issuer_away()) from None
    except Refusal as refusal:
        raise HTTPException(401, http_errors.oidc_refused(str(refusal))) from None
    return attempt


def _assignment(bot: Bot, stage: Stage) -> wire.Assignment:
    job, settings = stage.job, bot.settings
    choices = (choice for each in job.stages if each.checkpoint for choice in each.checkpoint.choices)
    by_model = any(choice.get("by_model") and choice["digest"] == stage.approved_digest for choice in choices)
    budget = bot.rules_of(job).model_tokens if settings.anthropic_api_key else 0
    allowance = Allowance(model=settings.model or DEFAULT_MODEL, token_budget=budget, tokens_spent=job.model_tokens)
    return wire.Assignment(
        workflow=job.workflow,
        stage=stage.name,
        request=job.request_json,
        commit=job.commit,
        device=settings.device,
        approval=stage.approval,
        lease_seconds=settings.lease_seconds,
        trusted=_is_merged(job) and not by_model,
        model=allowance if budget else None,
    )


def _is_merged(job: Job) -> bool:
    """Of the job's own commit. For `bench` that is the merge base, and the stage itself distrusts the head."""
    return job.origin is Origin.DEFAULT_BRANCH or (job.verdict is not None and job.base_branch == job.default_branch)
