"""The stand-in's Git Data API, file contents and archives."""

import base64
from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, Response
from fastapi.responses import RedirectResponse

from liger_perf_bot.stand_in.state import Json, StandIn


def routes(github: StandIn) -> APIRouter:
    router, git = APIRouter(), github.git

    def found(revision: str) -> str:
        if sha := git.resolve(revision):
            return sha
        raise HTTPException(404, "Not Found")

    def object_json(kind: str, sha: str) -> Json:
        return {"sha": sha, "url": github.api(f"/git/{kind}s/{sha}")}

    @router.get("/git/ref/heads/{branch:path}")
    def get_ref(branch: str) -> Json:
        commit = {"type": "commit", **object_json("commit", found(f"refs/heads/{branch}"))}
        return {"ref": f"refs/heads/{branch}", "url": github.api(f"/git/refs/heads/{branch}"), "object": commit}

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
        return object_json("tree", git.tree(fields.get("base_tree"), entries))

    @router.get("/git/commits/{sha}")
    def get_commit(sha: str) -> Json:
        return {**object_json("commit", sha), "tree": object_json("tree", found(f"{sha}^{{tree}}"))}

    @router.post("/git/commits", status_code=201)
    def create_commit(fields: Json) -> Json:
        return get_commit(git.commit(fields["tree"], fields["parents"], fields["message"]))

    @router.get("/contents/{path:path}")
    def contents(path: str, ref: str) -> Json:
        content = git.read(path, ref)
        if content is None:
            raise HTTPException(404, "Not Found")
        encoded = base64.encodebytes(content).decode()
        return {"type": "file", "path": path, "sha": found(f"{ref}:{path}"), "encoding": "base64", "content": encoded}

    @router.get("/tarball/{revision}")
    def tarball(revision: str, authorization: Annotated[str, Header()]) -> Response:
        commit = found(f"{revision}^{{commit}}")
        return RedirectResponse(f"{github.url}/codeload/{commit}?token={authorization.partition(' ')[2]}", 302)

    return router
