"""The stand-in's check runs."""

from fastapi import APIRouter, HTTPException

from liger_perf_bot.stand_in.world import shapes
from liger_perf_bot.stand_in.world.github import StandIn
from liger_perf_bot.stand_in.world.state import CheckRun, Json

_LONGEST_SUMMARY = 65_535


def routes(github: StandIn) -> APIRouter:
    router = APIRouter()

    def changed(run: CheckRun, fields: Json) -> Json:
        if github.permissions.get("checks") != "write":
            raise HTTPException(403, "Resource not accessible by integration")
        if len(fields["output"]["summary"].encode()) > _LONGEST_SUMMARY:
            raise HTTPException(422, f"Only {_LONGEST_SUMMARY} characters are allowed")
        run.status, run.conclusion = fields["status"], fields.get("conclusion")
        run.title, run.summary = fields["output"]["title"], fields["output"]["summary"]
        run.details_url = fields.get("details_url", run.details_url)
        return shapes.check_run(github, run)

    @router.post("/check-runs", status_code=201)
    def create(fields: Json) -> Json:
        if not github.git.resolve(f"{fields['head_sha']}^{{commit}}"):
            raise HTTPException(422, f"No commit found for SHA: {fields['head_sha']}")
        reply = changed(run := CheckRun(fields["name"], fields["head_sha"], fields["external_id"]), fields)
        github.check_runs.append(run)
        return reply

    @router.patch("/check-runs/{number}")
    def update(number: int, fields: Json) -> Json:
        return changed(next(run for run in github.check_runs if run.id == number), fields)

    @router.get("/commits/{commit}/check-runs")
    def list_for(commit: str, check_name: str, per_page: int = 30, page: int = 1) -> Json:
        runs = [run for run in github.check_runs if (run.head_sha, run.name) == (commit, check_name)]
        listed = [shapes.check_run(github, run) for run in runs[(page - 1) * per_page : page * per_page]]
        return {"total_count": len(runs), "check_runs": listed}

    return router
