"""The stand-in's records as JSON, with every field that GitHub's description requires."""

import zlib
from datetime import UTC, datetime

from liger_perf_bot.stand_in.world.state import (
    API,
    APP,
    APP_ID,
    INSTALLATION,
    REPOSITORY,
    REPOSITORY_ID,
    CheckRun,
    Comment,
    Issue,
    Json,
    PullRequest,
    Records,
    Review,
    User,
)

OWNER = User(REPOSITORY.partition("/")[0], "admin", "Organization")

_LONG_AGO = "2025-01-01T00:00:00Z"
_USER_LINKS = "avatar events followers following gists html organizations received_events repos starred subscriptions"
_REPOSITORY_LINKS = (
    "archive assignees blobs branches clone collaborators comments commits compare contents contributors deployments "
    "downloads events forks git git_commits git_refs git_tags hooks issue_comment issue_events issues keys labels "
    "languages merges milestones notifications pulls releases ssh stargazers statuses subscribers subscription svn "
    "tags teams trees"
)
_REPOSITORY_COUNTS = (
    "forks forks_count network_count open_issues open_issues_count size stargazers_count subscribers_count watchers "
    "watchers_count"
)
_EMPTY_IN_A_PULL_REQUEST = "assignee auto_merge closed_at merge_commit_sha mergeable merged_at merged_by milestone"
_REPOSITORY_FLAGS = "archived disabled has_discussions has_downloads has_pages has_projects has_wiki"


def timestamp(moment: datetime | None = None) -> str:
    return (moment or datetime.now(UTC)).strftime("%Y-%m-%dT%H:%M:%SZ")


def node(number: int, url: str, links: str = "") -> Json:
    return {
        "id": number,
        "node_id": f"N{number}",
        "url": url,
        **{f"{name}_url": f"{url}/{name}" for name in links.split()},
    }


def dated(moment: datetime | None = None) -> Json:
    return dict.fromkeys(("created_at", "updated_at"), timestamp(moment) if moment else _LONG_AGO)


def user(github: Records, who: User) -> Json:
    url = f"{github.url}{API}/users/{who.login.replace('[', '%5B').replace(']', '%5D')}"
    fields = {"login": who.login, "type": who.type, "gravatar_id": "", "site_admin": False}
    return node(zlib.crc32(who.login.encode()), url, _USER_LINKS) | fields


def repository(github: Records, fork_of: User | None = None) -> Json:
    owner, name = fork_of or OWNER, github.name.partition("/")[2]
    return {
        **node(REPOSITORY_ID + bool(fork_of), github.api(""), _REPOSITORY_LINKS),
        **dict.fromkeys(_REPOSITORY_COUNTS.split(), 0),
        **dict.fromkeys(_REPOSITORY_FLAGS.split(), False),
        **dict.fromkeys(("description", "homepage", "language", "license", "mirror_url")),
        **dated(),
        "pushed_at": _LONG_AGO,
        "name": name,
        "full_name": f"{owner.login}/{name}",
        "owner": user(github, owner),
        "html_url": github.page(""),
        "fork": bool(fork_of),
        "has_issues": True,
        "private": github.private,
        "visibility": "private" if github.private else "public",
        "default_branch": github.git.default_branch,
    }


def comment(github: Records, each: Comment) -> Json:
    return {
        **node(each.id, github.api(f"/issues/comments/{each.id}")),
        **dated(each.created_at),
        "html_url": github.page(f"/issues/{each.issue}#issuecomment-{each.id}"),
        "issue_url": github.api(f"/issues/{each.issue}"),
        "body": each.body,
        "user": user(github, each.author),
    }


def review(github: Records, each: Review) -> Json:
    url = github.api(f"/pulls/{each.pull.number}")
    return {name: comment(github, each.text)[name] for name in ("id", "node_id", "user", "html_url")} | {
        "_links": {name: {"href": url} for name in ("html", "pull_request")},
        "pull_request_url": url,
        "commit_id": github.git.head(each.pull.branch),
        "author_association": "NONE",
        "body": each.text.body or None,
        "state": each.state,
        "submitted_at": timestamp(each.text.created_at),
    }


def inline_comment(github: Records, of: Review, path: str, each: Comment) -> Json:
    url, commit = github.api(f"/pulls/{each.issue}"), github.git.head(of.pull.branch)
    return comment(github, each) | {
        **dict.fromkeys(("commit_id", "original_commit_id"), commit),
        **dict.fromkeys(("position", "original_position"), 1),
        "_links": {name: {"href": url} for name in ("self", "html", "pull_request")},
        "pull_request_review_id": of.text.id,
        "pull_request_url": url,
        "author_association": "NONE",
        "path": path,
        # As if it were on the diff's last line.
        "diff_hunk": "@@" + of.pull.diff.rpartition("\n@@")[2].rstrip("\n"),
    }


def reaction(github: Records, number: int, content: str, who: User) -> Json:
    return {
        "id": number,
        "node_id": f"N{number}",
        "content": content,
        "user": user(github, who),
        "created_at": _LONG_AGO,
    }


def pull_request(github: Records, pull: PullRequest) -> Json:
    def end(branch: str, fork_of: User | None) -> Json:
        owner = fork_of or OWNER
        place = {"label": f"{owner.login}:{branch}", "ref": branch, "sha": github.git.head(branch)}
        return place | {"repo": repository(github, fork_of), "user": user(github, owner)}

    url = github.api(f"/pulls/{pull.number}")
    links = "comments commits issue review_comment review_comments statuses"
    return {
        **node(pull.number, url, f"{links} diff patch"),
        **dated(pull.created_at),
        **dict.fromkeys(_EMPTY_IN_A_PULL_REQUEST.split()),
        **dict.fromkeys(("additions", "comments", "deletions", "review_comments"), 0),
        **dict.fromkeys(("locked", "maintainer_can_modify", "merged"), False),
        "_links": {name: {"href": url} for name in f"{links} html self".split()},
        "html_url": github.page(f"/pull/{pull.number}"),
        "number": pull.number,
        "state": "open" if pull.is_open else "closed",
        "title": pull.title,
        "body": pull.body,
        "draft": pull.draft,
        "user": user(github, pull.author),
        "author_association": "NONE",
        "labels": [],
        "commits": 1,
        "changed_files": len(pull.changed_files),
        "mergeable_state": "unknown",
        "base": end(pull.base, None),
        "head": end(pull.branch, pull.author if pull.in_fork else None),
    }


def app(github: Records) -> Json:
    slug = APP.login.removesuffix("[bot]")
    pages = dict.fromkeys(("external_url", "html_url"), f"{github.url}/apps/{slug}")
    grants = {"permissions": github.permissions, "events": github.events}
    names = {"id": APP_ID, "node_id": "A1", "slug": slug, "name": slug, "description": None}
    return {**names, **pages, **grants, **dated(), "owner": user(github, OWNER)}


def installation(github: Records) -> Json:
    return {
        **node(INSTALLATION, f"{github.url}{API}/app/installations/{INSTALLATION}", "access_tokens html repositories"),
        **dated(),
        **dict.fromkeys(("single_file_name", "suspended_by", "suspended_at")),
        "app_id": APP_ID,
        "app_slug": app(github)["slug"],
        # The description wants an account to be a user and an enterprise at once.
        "account": user(github, OWNER) | dated() | {"name": OWNER.login, "slug": OWNER.login},
        "target_id": 1,
        "target_type": OWNER.type,
        "repository_selection": "selected",
        "permissions": github.permissions,
        "events": github.events,
    }


def issue(github: Records, each: Issue) -> Json:
    return {
        **node(each.number, github.api(f"/issues/{each.number}"), "comments events labels repository"),
        **dated(),
        **dict.fromkeys(("assignee", "closed_at", "milestone")),
        **{name: getattr(each, name) for name in ("number", "title", "body", "state", "state_reason")},
        "html_url": github.page(f"/issues/{each.number}"),
        "user": user(github, APP),
        "comments": 0,
        "labels": [],
        "locked": False,
    }


def check_run(github: Records, run: CheckRun) -> Json:
    url = github.api(f"/check-runs/{run.id}")
    output = {"title": run.title, "summary": run.summary, "text": None, "annotations_count": 0, "annotations_url": url}
    named = ("name", "head_sha", "external_id", "status", "conclusion", "details_url")
    return {
        **node(run.id, url),
        **dict.fromkeys(("started_at", "completed_at", "check_suite")),
        **{name: getattr(run, name) for name in named},
        "html_url": github.page(f"/runs/{run.id}"),
        "output": output,
        "app": app(github),
        "pull_requests": [],
    }


def commit(github: Records, sha: str, *parents: str) -> Json:
    url, nobody = github.api(f"/commits/{sha}"), dict.fromkeys(("author", "committer"))
    links = {"url": url, "html_url": github.page(f"/commit/{sha}"), "comments_url": f"{url}/comments"}
    inner = {**nobody, "url": url, "message": "", "comment_count": 0, "tree": {"sha": sha, "url": url}}
    earlier = [{"sha": each, "url": github.api(f"/commits/{each}")} for each in parents]
    people = dict.fromkeys(nobody, user(github, OWNER))
    return {**links, **people, "sha": sha, "node_id": sha, "commit": inner, "parents": earlier}


def event(github: Records, sender: User, **fields: object) -> Json:
    place = {"installation": {"id": INSTALLATION}, "repository": repository(github)}
    return {**place, "sender": user(github, sender), **fields}


def comment_event(github: Records, action: str, each: Comment) -> Json:
    pull = {"pull_request": {"url": github.api(f"/pulls/{each.issue}")}} if github.pull(each.issue) else {}
    thread = {"number": each.issue, **pull}
    return event(github, each.author, action=action, issue=thread, comment=comment(github, each))
