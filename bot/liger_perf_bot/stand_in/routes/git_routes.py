"""The stand-in's Git Data API, history, file contents and archives."""

import base64
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Header, HTTPException, Response
from fastapi.responses import RedirectResponse

from liger_perf_bot.stand_in.world import shapes
from liger_perf_bot.stand_in.world.github import StandIn
from liger_perf_bot.stand_in.world.state import APP, Json

_MOST_FILES_LISTED = 300


def routes(github: StandIn) -> APIRouter:
    router, git = APIRouter(), github.git

    def found(revision: str) -> str:
        if sha := git.resolve(revision):
            return sha
        raise HTTPException(404, "Not Found")

    def object_json(kind: str, sha: str) -> Json:
        return {"sha": sha, "node_id": sha, "url": github.api(f"/git/{kind}s/{sha}")}

    @router.get("")
    def get_repository() -> Json:
        return shapes.repository(github)

    @router.get("/git/ref/heads/{branch:path}")
    def get_ref(branch: str) -> Json:
        commit = {"type": "commit", **object_json("commit", found(f"refs/heads/{branch}"))}
        url = github.api(f"/git/refs/heads/{quote(branch)}")
        return {"ref": f"refs/heads/{branch}", "node_id": branch, "url": url, "object": commit}

    @router.post("/git/refs", status_code=201)
    def create_ref(fields: Json) -> Json:
        branch = fields["ref"].removeprefix("refs/heads/")
        if git.head(branch):
            raise HTTPException(422, "Reference already exists")
        git.set_branch(branch, fields["sha"], previous=None)
        return get_ref(branch)

    @router.patch("/git/refs/heads/{branch:path}")
    def update_ref(branch: str, fields: Json) -> Json:
        git.set_branch(branch, fields["sha"], previous=found(f"refs/heads/{branch}"))
        return get_ref(branch)

    @router.post("/git/blobs", status_code=201)
    def create_blob(fields: Json) -> Json:
        content = base64.b64decode(fields["content"]) if fields["encoding"] == "base64" else fields["content"].encode()
        return object_json("blob", git.blob(content))

    @router.post("/git/trees", status_code=201)
    def create_tree(fields: Json) -> Json:
        entries = [(entry["mode"], entry["sha"], entry["path"]) for entry in fields["tree"]]
        return get_tree(git.tree(fields.get("base_tree"), entries))

    @router.get("/git/trees/{tree}")
    def get_tree(tree: str) -> Json:
        listing = [dict(zip(("mode", "type", "sha", "path"), entry, strict=True)) for entry in git.entries(tree)]
        return {**object_json("tree", tree), "tree": listing, "truncated": False}

    @router.get("/git/commits/{sha}")
    def get_commit(sha: str) -> Json:
        def commit_json(commit: str) -> Json:
            return {**object_json("commit", commit), "html_url": github.page(f"/commit/{commit}")}

        found(f"{sha}^{{commit}}")
        tree, parents, message = git.describe(sha)
        person = {"name": APP.login, "email": "stand-in@example.invalid", "date": shapes.timestamp()}
        unsigned = dict.fromkeys(("signature", "payload", "verified_at")) | {"verified": False, "reason": "unsigned"}
        history = {"tree": object_json("tree", tree), "parents": list(map(commit_json, parents)), "message": message}
        return {**commit_json(sha), **history, "author": person, "committer": person, "verification": unsigned}

    @router.post("/git/commits", status_code=201)
    def create_commit(fields: Json) -> Json:
        return get_commit(git.commit(fields["tree"], fields["parents"], fields["message"]))

    @router.get("/commits/{ref:path}")
    def resolve(ref: str) -> Json:
        if not (commit := git.resolve(f"{ref}^{{commit}}")):
            raise HTTPException(422, f"No commit found for SHA: {ref}")
        return shapes.commit(github, *git.log("-1", commit)[0])

    @router.get("/compare/{base}...{head}")
    def compare(base: str, head: str, per_page: int = 250, page: int = 1) -> Json:
        base, head = found(f"{base}^{{commit}}"), found(f"{head}^{{commit}}")
        if not (merge_base := git.merge_base(base, head)):
            raise HTTPException(404, f"No common ancestor between {base} and {head}.")
        ahead, behind, url = git.log(head, f"^{base}"), git.log(base, f"^{head}"), github.api(f"/compare/{base}")
        counts = dict.fromkeys(("additions", "changes", "deletions"), 0)
        entry = {**counts, **dict.fromkeys(("blob_url", "contents_url", "raw_url"), url), "status": "modified"}
        paths = git.changed_files(base, head)[:_MOST_FILES_LISTED] if page == 1 else []
        return {
            **dict.fromkeys(("url", "html_url", "permalink_url", "diff_url", "patch_url"), url),
            "base_commit": shapes.commit(github, base),
            "merge_base_commit": shapes.commit(github, merge_base),
            "status": ["identical", "ahead", "behind", "diverged"][bool(ahead) + 2 * bool(behind)],
            "ahead_by": len(ahead),
            "behind_by": len(behind),
            "total_commits": len(ahead),
            "commits": [shapes.commit(github, *each) for each in ahead[(page - 1) * per_page : page * per_page]],
            "files": [{**entry, "sha": head, "filename": path} for path in paths],
        }

    def entry_json(kind: str, path: str, sha: str, size: int = 0) -> Json:
        url, elsewhere = github.api(f"/contents/{quote(path)}"), dict.fromkeys(("git_url", "html_url", "download_url"))
        names = {"type": kind, "name": path.rpartition("/")[2], "path": path, "sha": sha, "size": size}
        return {**names, **elsewhere, "url": url, "_links": {"self": url, "git": None, "html": None}}

    @router.get("/contents/{path:path}")
    def contents(path: str, ref: str = "HEAD") -> Json | list[Json]:
        sha = found(f"{ref}:{path}")
        if (content := git.read_blob(sha)) is None:
            entries = (("dir" if kind == "tree" else "file", name, each) for _, kind, each, name in git.entries(sha))
            return [entry_json(kind, f"{path}/{name}".lstrip("/"), each) for kind, name, each in entries]
        inline = _encoded(content) if len(content) <= 2**20 else {"encoding": "none", "content": ""}
        return entry_json("file", path, sha, len(content)) | inline

    @router.get("/git/blobs/{sha}")
    def get_blob(sha: str) -> Json:
        content = git.read_blob(found(sha)) or b""
        return {**object_json("blob", sha), **_encoded(content), "size": len(content)}

    @router.get("/tarball/{revision}")
    def tarball(revision: str, authorization: Annotated[str, Header()]) -> Response:
        commit = found(f"{revision}^{{commit}}")
        return RedirectResponse(f"{github.url}/codeload/{commit}?token={authorization.partition(' ')[2]}", 302)

    return router


def _encoded(content: bytes) -> Json:
    return {"encoding": "base64", "content": base64.encodebytes(content).decode()}
