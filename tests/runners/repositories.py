"""A git repository that a test commits to, and the terminal's commands run on it."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.runners.command_line import in_this_process

GAIN = "src/liger_kernel/ops/gain.py"


@dataclass
class Repository:
    folder: Path

    def __post_init__(self):
        self.git("init", "-q", "-b", "main")
        self.first = self.commit()

    def git(self, *words):
        command = ["git", "-C", str(self.folder), "-c", "user.name=Tester", "-c", "user.email=tester@example.com"]
        return subprocess.run([*command, *words], check=True, capture_output=True, text=True).stdout.strip()

    def write(self, path, text):
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_text(text)
        return self

    def edit(self, old, new, path=GAIN):
        text = (self.folder / path).read_text()
        assert old in text
        return self.write(path, text.replace(old, new))

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "A change")
        return self.git("rev-parse", "HEAD")

    def run(self, *words):
        """The exit status and the JSON."""
        flags = ["--repo", self.folder, "--workspace", self.folder.parent / "job", "--device", "cpu", "--json"]
        done = in_this_process(*words, *flags)
        return done.returncode, json.loads(done.stdout)
