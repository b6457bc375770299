"""Reads commits from a person's repository, and writes nothing to it."""

import io
import subprocess
import tarfile
from pathlib import Path

from liger_perf_runners.lab.checkout import NEEDED, checkout_around, is_liger
from liger_perf_workflows.options.values import quoted
from liger_perf_workflows.record import Refusal


class GitHistory:
    def __init__(self, repo: Path | None, scratch: Path) -> None:
        repo = repo or checkout_around(Path.cwd()) or Path.cwd()
        self.folder, self._scratch = repo.expanduser().absolute(), scratch
        top = self._git("rev-parse", "--show-prefix")
        if top.returncode or top.stdout.strip():
            raise Refusal(f"`{self.folder}` is not the top of a git repository. Name a clone of Liger with `--repo`.")

    def resolve(self, ref: str) -> str:
        if ref.startswith(("-", "^")) or "\0" in ref:
            raise Refusal(f"{quoted(ref)} is not a ref: name a commit, a branch or a tag.")
        # In two steps, since a suffix would become part of a ref such as `:/words`.
        for suffix in ("", "^{commit}"):
            found = self._git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}{suffix}")
            if found.returncode:
                raise Refusal(f"The repository has no commit {quoted(ref)}.")
            ref = found.stdout.decode().strip()
        return ref

    def merge_base(self, first: str, second: str) -> str:
        found = self._git("merge-base", first, second)
        if found.returncode:
            raise Refusal(f"{first[:12]} and {second[:12]} have no ancestor in common. Is the clone shallow?")
        return found.stdout.decode().strip()

    def is_ancestor(self, first: str, second: str) -> bool:
        return not self._git("merge-base", "--is-ancestor", first, second).returncode

    def line(self, oldest: str, newest: str) -> list[str]:
        """From one to the other, along first parents. A merged branch counts as the commit that merged it."""
        after = self._git("rev-list", "--first-parent", "--reverse", newest, f"^{oldest}").stdout.decode().split()
        return [oldest, *(commit for commit in after if self.is_ancestor(oldest, commit))]

    def changed_paths(self, old: str, new: str) -> list[str]:
        listed = self._git("diff", "--name-only", "--no-renames", "-z", old, new, "--", "src").stdout
        return listed.decode(errors="replace").split("\0")[:-1]

    def text_of(self, commit: str, path: str) -> str:
        """Empty where there is no such file."""
        return self._git("show", f"{commit}:{path}").stdout.decode(errors="replace")

    def has_local_changes(self) -> bool:
        return bool(self._git("status", "--porcelain", "--", *NEEDED).stdout)

    def fetch(self, commit: str) -> Path:
        folder = self._scratch / self.resolve(commit)
        if not folder.is_dir():
            names = self._git("ls-tree", "--name-only", folder.name, "--", *NEEDED).stdout.decode().split()
            folder.mkdir()
            if names:
                self._unpack(self._git("archive", folder.name, "--", *names), folder)
        if not is_liger(folder):
            raise Refusal(f"{commit[:12]} is not a commit of Liger-Kernel: it has no `src/liger_kernel/ops`.")
        return folder

    def _unpack(self, archive: subprocess.CompletedProcess[bytes], folder: Path) -> None:
        def safe(member: tarfile.TarInfo, root: str) -> tarfile.TarInfo | None:
            try:
                return None if member.name.startswith("test/resources/") else tarfile.data_filter(member, root)
            except tarfile.FilterError:
                return None  # A link that leads out of the tree.

        if archive.returncode:
            raise Refusal(f"git can't read {folder.name[:12]}: {archive.stderr.decode(errors='replace').strip()}")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as packed:
            packed.extractall(folder, filter=safe)

    def _git(self, *words: str) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(["git", "--no-optional-locks", "-C", str(self.folder), *words], capture_output=True)
