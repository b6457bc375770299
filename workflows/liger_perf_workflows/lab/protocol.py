"""The one door through which a workflow reaches a checkout and a GPU."""

from contextlib import AbstractContextManager
from typing import Protocol, TypeVar

from liger_perf_workflows.lab.experiments import Experiment
from liger_perf_workflows.lab.machine import Machine
from liger_perf_workflows.liger.paths import Tree
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Record, Refusal

R = TypeVar("R", bound=Record)


class ExperimentFailed(Refusal):
    """The child process raised, crashed or ran out of time."""


class OutOfTime(ExperimentFailed):
    pass


class CudaFailed(ExperimentFailed):
    pass


class CannotTime(Refusal):
    """The machine can't give true times just now. That is no variant's fault, so it ends the stage."""


class StyleFailed(Refusal):
    pass


class Lab(Tree, Protocol):
    @property
    def commit(self) -> str: ...

    @property
    def script_runs(self) -> str:
        """Which variants get a run of Liger's benchmark script: `finalists`, `all` or `none`."""

    @property
    def runs_untrusted_code(self) -> bool:
        """Whether kernel code is isolated here, or the operator has said that it needn't be."""

    @property
    def isolation_warning(self) -> str:
        """For the report, where kernel code isn't isolated. Otherwise empty."""

    def at(self, commit: str, trusted: bool = True) -> AbstractContextManager["Lab"]:
        """A lab on the same GPU for another commit. Opening one only copies files.

        It refuses a commit that isn't `trusted` where kernel code can't be isolated.
        """

    def with_patch(self, patch: Patch) -> AbstractContextManager["Lab"]:
        """A lab whose checkout has the patch. It is untrusted, and so refused where code can't be isolated."""

    def machine(self, kernel: str | None = None) -> Machine:
        """The first call also checks that the package imports, with that kernel."""

    def restyle(self, patch: Patch) -> Patch:
        """The patch as the checkout's style check wants it, after one round of ruff's fixes if need be."""

    def undefined_names(self, patch: Patch) -> list[str]:
        """Each name that the patch starts to use and nothing defines, with its place."""

    def hub_config(self, model_id: str) -> str:
        """The text of a model's `config.json` on the Hugging Face Hub. Nothing else is fetched."""

    def run(self, experiment: Experiment[R]) -> R:
        """Runs in a child process of its own."""
