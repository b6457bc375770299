"""The stand-in's roles, comments, reactions and pull requests."""

import hashlib
from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, Request, Response
from fastapi.responses import JSONResponse

from liger_perf_bot.stand_in.state import APP, REPOSITORY, Comment, Json, PullRequest, StandIn

_LONGEST_BODY = 65_536
_LEGACY_PERMISSIONS = {"maintain": "write", "triage": "read"}


def routes(github: StandIn) -> APIRouter:
    router = APIRouter()

    def comment_with(comment_id: int) -> Comment:
        if comment_id not in github.comments:
            raise HTTPException(404, "Not Found")
        return github.comments[comment_id]

    def pull_json(pull: PullRequest) -> Json:
        urls = {"url": github.api(f"/pulls/{pull.number}"), "html_url": github.page(f"/pull/{pull.number}")}
        return {"number": pull.number, "title": pull.title, "body": pull.body, "draft": pull.draft, **urls}

    @router.get("/collaborators/{login}/permission")
    def permission(login: str) -> Json:
        if login not in github.roles:
            raise HTTPException(404, f"{login} is not a user")
        role = github.roles[login]
        return {"permission": _LEGACY_PERMISSIONS.get(role, role), "role_name": role}

    @router.get("/issues/{issue}/comments")
    def list_comments(issue: int, request: Request) -> Response:
        comments = [comment for comment in list(github.comments.values()) if comment.issue == issue]
        return _page(request, [github.comment_json(comment) for comment in comments])

    @router.post("/issues/{issue}/comments", status_code=201)
    def create_comment(issue: int, fields: Json) -> Json:
        return github.comment_json(github.add_comment(issue, APP, _body(fields)))

    @router.patch("/issues/comments/{comment_id}")
    def edit_comment(comment_id: int, fields: Json) -> Json:
        comment = comment_with(comment_id)
        github.edit_comment(comment, _body(fields))
        return github.comment_json(comment)

    @router.post("/issues/comments/{comment_id}/reactions", status_code=201)
    def create_reaction(comment_id: int, fields: Json) -> Json:
        reaction_id = comment_with(comment_id).react(fields["content"], by=APP)
        return {"id": reaction_id, "content": fields["content"], "user": APP.as_json()}

    @router.get("/issues/comments/{comment_id}/reactions")
    def list_reactions(comment_id: int, request: Request, if_none_match: Annotated[str, Header()] = "") -> Response:
        reactions = list(comment_with(comment_id).reactions.items())
        page = _page(request, [{"id": n, "content": what, "user": who.as_json()} for (who, what), n in reactions])
        page.headers["ETag"] = etag = f'W/"{hashlib.sha256(page.body).hexdigest()}"'
        return Response(status_code=304, headers={"ETag": etag}) if if_none_match == etag else page

    @router.get("/pulls")
    def list_pulls(request: Request, head: str | None = None) -> Response:
        owner = REPOSITORY.partition("/")[0]
        pulls = [pull for pull in github.pull_requests if head in (None, f"{owner}:{pull.branch}")]
        return _page(request, [pull_json(pull) for pull in pulls])

    @router.post("/pulls", status_code=201)
    def create_pull(fields: Json) -> Json:
        base, branch = fields["base"], fields["head"]
        if any(pull.branch == branch for pull in github.pull_requests):
            raise HTTPException(422, f"A pull request already exists for {branch}.")
        pull = PullRequest(
            number=next(github.numbers),
            title=fields["title"],
            body=_body(fields),
            draft=fields.get("draft", False),
            base=base,
            branch=branch,
            changed_files=github.git.changed_files(base, branch),
            diff=github.git.diff(base, branch),
        )
        github.pull_requests.append(pull)
        return pull_json(pull)

    return router


def _body(fields: Json) -> str:
    body: str = fields["body"]
    if len(body) > _LONGEST_BODY:
        raise HTTPException(422, f"Body is too long (maximum is {_LONGEST_BODY} characters)")
    return body


def _page(request: Request, items: list[Json]) -> Response:
    size, number = min(int(request.query_params.get("per_page", 30)), 100), int(request.query_params.get("page", 1))
    page = JSONResponse(items[(number - 1) * size : number * size])
    if len(items) > number * size:
        page.headers["Link"] = f'<{request.url.include_query_params(page=number + 1)}>; rel="next"'
    return page
