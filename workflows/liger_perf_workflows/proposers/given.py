"""Variants that a person, or another agent, brought along."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePath

from liger_perf_workflows.lab.protocol import Lab
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.search.notebook import Notebook
from liger_perf_workflows.search.proposer import spread_witnesses
from liger_perf_workflows.search.records import Variant


@dataclass(frozen=True)
class GivenFiles:
    patches: Mapping[str, Patch]
    name = "given files"

    def has_more(self, notebook: Notebook) -> bool:
        return any(patch.digest not in notebook.search_record.given for patch in self.patches.values())

    def propose(self, lab: Lab, notebook: Notebook) -> Iterator[Variant]:
        for path, patch in self.patches.items():
            if patch.digest in notebook.search_record.given:
                continue
            name, file = notebook.next_name, PurePath(path).name
            yield Variant(
                name=name,
                proposer=self.name,
                technique=f"the given file `{file}`",
                hypothesis=f"`{file}` was given with `--variant`.",
                patch=patch,
                always_verified=True,
                witnesses=spread_witnesses(notebook.search_record.shapes),
            )
            if notebook.next_name == name:
                notebook.note(f"`{file}` has no row of its own: once formatted, it is the same as an earlier variant.")
            notebook.update(given=[*notebook.search_record.given, patch.digest])
