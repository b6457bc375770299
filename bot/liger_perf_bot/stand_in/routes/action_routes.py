"""The stand-in's workflow runs, and the issuer of their OIDC tokens."""

from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, Response
from fastapi.responses import JSONResponse
from jwt.algorithms import RSAAlgorithm

from liger_perf_bot.stand_in.world import shapes
from liger_perf_bot.stand_in.world.github import StandIn
from liger_perf_bot.stand_in.world.runs import ISSUER, KEY_ID, BadDispatch, Run
from liger_perf_bot.stand_in.world.state import APP, Json, key_for


def routes(github: StandIn) -> APIRouter:
    router, actions = APIRouter(prefix="/actions"), github.actions

    def run_json(run: Run) -> Json:
        links = "artifacts cancel check_suite jobs logs rerun workflow"
        conclusion = run.conclusion
        return {
            **shapes.node(run.id, github.api(f"/actions/runs/{run.id}"), links),
            **shapes.dated(),
            **dict.fromkeys(("repository", "head_repository"), shapes.repository(github)),
            "html_url": github.page(f"/actions/runs/{run.id}"),
            "display_title": run.title,
            "event": "workflow_dispatch",
            "actor": shapes.user(github, APP),
            "status": "completed" if conclusion else "in_progress" if run.process else "queued",
            "conclusion": conclusion,
            "path": f".github/workflows/{run.workflow}",
            "workflow_id": 1,
            "run_number": actions.runs.index(run) + 1,
            "head_branch": github.git.default_branch,
            "head_sha": github.git.head(),
            "head_commit": None,
            "pull_requests": [],
        }

    @router.post("/workflows/{workflow}/dispatches")
    def dispatch(workflow: str, fields: Json) -> Response:
        if "return_run_details" in fields and not actions.names_its_runs:
            raise HTTPException(422, 'Invalid request.\n\n"return_run_details" is not a permitted key.')
        try:
            run = run_json(actions.dispatch(workflow, fields.get("inputs", {})))
        except FileNotFoundError:
            raise HTTPException(404, "Not Found") from None
        except BadDispatch as error:
            raise HTTPException(422, str(error)) from None
        if not fields.get("return_run_details"):
            return Response(status_code=204)
        return JSONResponse({"workflow_run_id": run["id"], "run_url": run["url"], "html_url": run["html_url"]})

    @router.get("/workflows/{workflow}/runs")
    def list_runs(workflow: str, per_page: int = 30) -> Json:
        runs = [run for run in reversed(actions.runs) if run.workflow == workflow]
        return {"total_count": len(runs), "workflow_runs": [run_json(run) for run in runs[:per_page]]}

    @router.get("/runs/{run_id}")
    def get_run(run_id: int) -> Json:
        return run_json(_run(github, run_id))

    @router.post("/runs/{run_id}/cancel", status_code=202)
    def cancel(run_id: int) -> Json:
        if _run(github, run_id).conclusion:
            raise HTTPException(409, "Cannot cancel a workflow run that is completed.")
        actions.cancel(_run(github, run_id))
        return {}

    return router


def issuer_routes(github: StandIn) -> APIRouter:
    router = APIRouter(prefix=ISSUER)

    @router.get("/.well-known/openid-configuration")
    def configuration() -> Json:
        return {"issuer": github.url + ISSUER, "jwks_uri": f"{github.url}{ISSUER}/.well-known/jwks"}

    @router.get("/.well-known/jwks")
    def keys() -> Json:
        key = RSAAlgorithm.to_jwk(key_for("oidc").public_key(), as_dict=True)
        return {"keys": [{**key, "kid": KEY_ID, "use": "sig", "alg": "RS256"}]}

    @router.get("/runs/{run_id}")
    def token(run_id: int, audience: str, authorization: Annotated[str, Header()] = "") -> Json:
        run = _run(github, run_id)
        if authorization != f"Bearer {run.request_token}":
            raise HTTPException(401, "Bad credentials")
        return {"value": github.actions.token(run, audience)}

    return router


def _run(github: StandIn, run_id: int) -> Run:
    if run := next((run for run in github.actions.runs if run.id == run_id), None):
        return run
    raise HTTPException(404, "Not Found")
