"""The stand-in's repository: a real, bare one, used through git's plumbing."""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from liger_perf_workflows.record import Refusal

DEFAULT_BRANCH = "main"

# Texts by path. None deletes the file.
Files = Mapping[str, str | None]

# A fixed identity and date give the same source the same SHA, so that caches kept by commit are hit.
_IDENTITY = {"NAME": "stand-in", "EMAIL": "stand-in@example.invalid", "DATE": "2025-01-01T00:00:00Z"}
_ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{role}_{field}": value for role in ("AUTHOR", "COMMITTER") for field, value in _IDENTITY.items()},
}
_LITTER = [f":(exclude,glob)**/{name}/**" for name in ("__pycache__", ".venv", ".pytest_cache", ".ruff_cache")]


class GitError(Exception):
    pass


class GitRepository:
    def __init__(self, folder: Path, source: Path) -> None:
        if not source.is_dir():
            raise Refusal(f"{source} isn't a folder.")
        self.folder, self.default_branch = folder.absolute(), DEFAULT_BRANCH
        try:
            self._git("init", "--quiet", "--bare", f"--initial-branch={DEFAULT_BRANCH}")
            self._git("config", "core.compression", "1")
            # A release holds only tracked files, some of which its .gitignore matches.
            everything = [] if (source / ".git").exists() else ["--force", "--", ".", *_LITTER]
            with self._index() as index:
                self._git("--work-tree=.", "add", "--all", *everything, cwd=source, variables=index)
                tree = self._text("write-tree", variables=index)
        except (OSError, GitError) as error:
            raise Refusal(f"git could not make a repository of {source}: {error}") from error
        self.set_branch(DEFAULT_BRANCH, self.commit(tree, [], "Import the source"), previous=None)

    def resolve(self, revision: str) -> str | None:
        try:
            return self._text("rev-parse", "--verify", "--end-of-options", revision)
        except GitError:
            return None

    def head(self, branch: str | None = None) -> str | None:
        return self.resolve(f"refs/heads/{branch or self.default_branch}")

    def branches(self) -> list[str]:
        return self._text("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").split()

    def read(self, path: str, revision: str = "HEAD") -> bytes | None:
        return self.read_blob(f"{revision}:{path}")

    def read_blob(self, name: str) -> bytes | None:
        try:
            return self._git("cat-file", "blob", name)
        except GitError:
            return None

    def entries(self, tree: str) -> list[tuple[str, ...]]:
        """Each one's mode, type, SHA and name."""
        try:
            listing = self._git("ls-tree", "-z", "--end-of-options", tree).decode()
        except GitError:
            return []
        return [(*line.partition("\t")[0].split(), line.partition("\t")[2]) for line in listing.split("\0") if line]

    def blob(self, content: bytes) -> str:
        return self._git("hash-object", "-w", "--stdin", data=content).decode().strip()

    def tree(self, base: str | None, entries: Sequence[tuple[str, str | None, str]]) -> str:
        """An entry is a mode, a blob's SHA and a path. With no SHA, it deletes the path."""
        with self._index() as index:
            self._git("read-tree", base or "--empty", variables=index)
            listing = "".join(f"{mode if sha else 0} {sha or '0' * 40}\t{path}\0" for mode, sha, path in entries)
            self._git("update-index", "-z", "--index-info", data=listing.encode(), variables=index)
            return self._text("write-tree", variables=index)

    def commit(self, tree: str, parents: Sequence[str], message: str) -> str:
        options = [word for parent in parents for word in ("-p", parent)]
        return self._git("commit-tree", *options, tree, data=message.encode()).decode().strip()

    def describe(self, commit: str) -> tuple[str, list[str], str]:
        """Its tree, its parents and its message."""
        names, _, message = self._text("show", "--no-patch", "--format=%T %P%n%B", commit).partition("\n")
        tree, *parents = names.split()
        return tree, parents, message

    def set_branch(self, branch: str, commit: str, previous: str | None) -> None:
        """Fails unless the branch is at `previous`, and the move loses no commit."""
        if previous:
            self._git("merge-base", "--is-ancestor", previous, commit)
        self._git("update-ref", f"refs/heads/{branch}", commit, previous or "")

    def push(self, files: Files, message: str = "Change upstream", branch: str | None = None) -> str:
        head = self.head(branch := branch or self.default_branch)
        assert head is not None
        entries = [
            ("100644", None if content is None else self.blob(content.encode()), path)
            for path, content in files.items()
        ]
        commit = self.commit(self.tree(head, entries), [head], message)
        self.set_branch(branch, commit, head)
        return commit

    def rename_default_branch(self, name: str) -> None:
        self._git("branch", "--move", self.default_branch, name)
        self.default_branch = name

    def tag(self, name: str, commit: str) -> None:
        self._git("update-ref", f"refs/tags/{name}", commit)

    def merge_base(self, first: str, second: str) -> str | None:
        try:
            return self._text("merge-base", first, second)
        except GitError:
            return None

    def log(self, *revisions: str) -> list[list[str]]:
        """Oldest first: each commit, and then its parents."""
        return [line.split() for line in self._text("rev-list", "--reverse", "--parents", *revisions).splitlines()]

    def diff(self, base: str, head: str) -> str:
        return self._git("diff", f"{base}...{head}", "--").decode()

    def changed_files(self, base: str, head: str) -> list[str]:
        return self._text("diff", "--name-only", "--no-renames", f"{base}...{head}", "--").splitlines()

    def tarball(self, commit: str, folder_name: str) -> bytes:
        return self._git("archive", "--format=tar.gz", "-1", f"--prefix={folder_name}/", commit)

    @contextmanager
    def _index(self) -> Iterator[dict[str, str]]:
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            yield {"GIT_INDEX_FILE": f"{scratch}/index"}

    def _text(self, *words: str, variables: Mapping[str, str] | None = None) -> str:
        return self._git(*words, variables=variables).decode().strip()

    def _git(
        self, *words: str, data: bytes = b"", cwd: Path | None = None, variables: Mapping[str, str] | None = None
    ) -> bytes:
        environment = {"PATH": os.environ.get("PATH", os.defpath), "GIT_DIR": str(self.folder), **_ENVIRONMENT}
        git = subprocess.run(
            ["git", *words], input=data, cwd=cwd, env={**environment, **(variables or {})}, capture_output=True
        )
        if git.returncode:
            raise GitError(git.stderr.decode(errors="replace").strip())
        return git.stdout
