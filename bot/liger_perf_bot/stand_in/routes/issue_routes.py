"""The stand-in's roles, issues, comments, reactions and pull requests."""

import hashlib
from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, Request, Response
from fastapi.responses import JSONResponse

from liger_perf_bot.stand_in.world import shapes
from liger_perf_bot.stand_in.world.github import StandIn
from liger_perf_bot.stand_in.world.state import APP, Comment, Issue, Json, PullRequest, User

_LONGEST_BODY = 65_536
_LEGACY_PERMISSIONS = {"maintain": "write", "triage": "read"}


def routes(github: StandIn) -> APIRouter:
    router = APIRouter()

    def comment_with(comment_id: int) -> Comment:
        if comment_id not in github.comments:
            raise HTTPException(404, "Not Found")
        return github.comments[comment_id]

    @router.get("/collaborators/{login}/permission")
    async def permission(login: str) -> Json:
        if login not in github.roles:
            raise HTTPException(404, f"{login} is not a user")
        role = github.roles[login]
        user = shapes.user(github, User(login, role)) | {"role_name": role}
        return {"permission": _LEGACY_PERMISSIONS.get(role, role), "role_name": role, "user": user}

    @router.get("/issues/{issue}/comments")
    async def list_comments(issue: int, request: Request) -> Response:
        comments = [comment for comment in list(github.comments.values()) if comment.issue == issue]
        return _page(request, [shapes.comment(github, comment) for comment in comments])

    @router.post("/issues/{issue}/comments", status_code=201)
    def create_comment(issue: int, fields: Json) -> Json:
        if issue in github.deleted_issues:
            raise HTTPException(410, "This issue was deleted")
        return shapes.comment(github, github.add_comment(issue, APP, _body(fields)))

    @router.patch("/issues/comments/{comment_id}")
    def edit_comment(comment_id: int, fields: Json) -> Json:
        comment = comment_with(comment_id)
        github.edit_comment(comment, _body(fields))
        return shapes.comment(github, comment)

    @router.delete("/issues/comments/{comment_id}")
    async def delete_comment(comment_id: int) -> Response:
        github.deleted_comments.append(github.comments.pop(comment_with(comment_id).id))
        return Response(status_code=204)

    @router.post("/issues/comments/{comment_id}/reactions", status_code=201)
    async def create_reaction(comment_id: int, fields: Json) -> Json:
        return shapes.reaction(
            github, comment_with(comment_id).react(fields["content"], by=APP), fields["content"], APP
        )

    @router.get("/issues/comments/{comment_id}/reactions")
    async def list_reactions(
        comment_id: int,
        request: Request,
        authorization: Annotated[str, Header()],
        if_none_match: Annotated[str, Header()] = "",
    ) -> Response:
        reactions = list(comment_with(comment_id).reactions.items())
        page = _page(request, [shapes.reaction(github, number, what, who) for (who, what), number in reactions])
        # GitHub's replies vary by Authorization, so the worst is assumed: a new token makes each ETag new.
        page.headers["ETag"] = etag = f'W/"{hashlib.sha256(authorization.encode() + page.body).hexdigest()}"'
        return Response(status_code=304, headers={"ETag": etag}) if if_none_match == etag else page

    def issue_with(number: int) -> Issue:
        for issue in github.issues:
            if issue.number == number:
                return issue
        raise HTTPException(410, "This issue was deleted")

    @router.get("/issues")
    def list_issues(request: Request, state: str = "open") -> Response:
        issues = [issue for issue in reversed(github.issues) if state in ("all", issue.state)]
        return _page(request, [shapes.issue(github, issue) for issue in issues])

    @router.post("/issues", status_code=201)
    def create_issue(fields: Json) -> Json:
        github.issues.append(issue := Issue(next(github.numbers), fields["title"], _body(fields)))
        return shapes.issue(github, issue)

    @router.get("/issues/{number}")
    def get_issue(number: int) -> Json:
        return shapes.issue(github, issue_with(number))

    @router.patch("/issues/{number}")
    def edit_issue(number: int, fields: Json) -> Json:
        issue = issue_with(number)
        if "body" in fields:
            issue.body = _body(fields)
        if "state" in fields:
            issue.state, issue.state_reason = fields["state"], fields.get("state_reason")
        return shapes.issue(github, issue)

    @router.get("/pulls")
    def list_pulls(request: Request, head: str | None = None) -> Response:
        pulls = [pull for pull in github.pull_requests if head in (None, f"{shapes.OWNER.login}:{pull.branch}")]
        return _page(request, [shapes.pull_request(github, pull) for pull in pulls])

    def pull_with(number: int) -> PullRequest:
        if (pull := github.pull(number)) is None:
            raise HTTPException(404, "Not Found")
        return pull

    @router.get("/pulls/{number}")
    def get_pull(number: int) -> Json:
        return shapes.pull_request(github, pull_with(number))

    @router.patch("/pulls/{number}")
    def edit_pull(number: int, fields: Json) -> Json:
        (pull := pull_with(number)).title, pull.body = fields["title"], _body(fields)
        pull.diff = github.git.diff(pull.base, pull.branch)
        pull.changed_files = github.git.changed_files(pull.base, pull.branch)
        return shapes.pull_request(github, pull)

    @router.get("/pulls/{number}/reviews/{review}")
    def get_review(number: int, review: int) -> Json:
        # Unlike a webhook, it has the state in capitals and never a null body.
        found = github.reviews[review]
        return shapes.review(github, found) | {"state": found.state.upper(), "body": found.text.body}

    @router.get("/pulls/{number}/reviews/{review}/comments")
    def list_inline_comments(number: int, review: int, request: Request) -> Response:
        found = github.reviews[review]
        return _page(request, [shapes.inline_comment(github, found, *each) for each in found.inline])

    @router.post("/pulls/comments/{comment_id}/reactions", status_code=201)
    def react_inline(comment_id: int, fields: Json) -> Json:
        comment = next(its for each in github.reviews.values() for _, its in each.inline if its.id == comment_id)
        return shapes.reaction(github, comment.react(fields["content"], by=APP), fields["content"], APP)

    @router.post("/pulls", status_code=201)
    def create_pull(fields: Json) -> Json:
        base, branch = fields["base"], fields["head"]
        changed_files, diff = github.git.changed_files(base, branch), github.git.diff(base, branch)
        if any(pull.branch == branch for pull in github.pull_requests):
            raise HTTPException(422, f"A pull request already exists for {branch}.")
        title, draft = fields["title"], fields.get("draft", False)
        pull = PullRequest(next(github.numbers), title, _body(fields), draft, base, branch, changed_files, diff)
        github.pull_requests.append(pull)
        return shapes.pull_request(github, pull)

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
