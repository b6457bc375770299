"""Decides, for one lab, whether children are isolated and what each may read and write."""

import os
from pathlib import Path

from liger_perf_runners.isolation import driver
from liger_perf_runners.isolation.sandbox import can_have_own_processes, obstacle
from liger_perf_runners.isolation.view import View, toolchain_paths
from liger_perf_runners.settings import RunnerSettings
from liger_perf_workflows.liger.releases import cache_folder
from liger_perf_workflows.patch import Patch
from liger_perf_workflows.record import Refusal


class Confinement:
    def __init__(self, settings: RunnerSettings, scratch: Path, environment: dict[str, str], trusted: bool) -> None:
        turned_off = settings.isolation == "off"
        why_not = "`LIGER_PERF_ISOLATION` is `off`" if turned_off else obstacle()
        self.runs_untrusted_code = turned_off or not why_not
        self.warning = f"Kernel code is not isolated on this runner ({why_not})." if why_not else ""
        if not self.runs_untrusted_code and (settings.isolation == "required" or not trusted):
            raise Refusal(
                f"This runner can't isolate kernel code ({why_not}), so it won't run this checkout. Allow "
                "unprivileged user namespaces, or set `LIGER_PERF_ISOLATION=off` on a machine that holds no secrets."
            )
        if not why_not and environment.get("CUDA_VISIBLE_DEVICES") != "":
            driver.make_devices(environment)
        self.shared_compile_cache = cache_folder() / "triton"
        self.shared_compile_cache.mkdir(parents=True, exist_ok=True)
        extra = [Path(path).absolute() for path in settings.readable.split(os.pathsep) if path]
        if missing := [path for path in extra if not path.exists()]:
            raise Refusal(f"`LIGER_PERF_READABLE` names `{missing[0]}`, which doesn't exist.")
        own = [scratch / "checkout", scratch / "site", self.shared_compile_cache]
        self._readable = [*toolchain_paths(environment), *extra, *own]
        self._memory_bytes = int(settings.memory_gb * 2**30)
        self._scratch, self._trusted = scratch, trusted

    def compile_cache(self, patch: Patch | None) -> Path:
        """A patch gets a cache of its own, so that it can't plant a binary for another version to run."""
        if patch is None and self._trusted:
            return self.shared_compile_cache
        folder = self._scratch / "compiled" / (patch.digest if patch else "original")
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def view(self, folder: Path, compile_cache: Path, reads_counters: bool) -> View | None:
        # The driver grants its counters to the machine's own administrator, which nobody is in a user namespace.
        if self.warning or (reads_counters and self._trusted):
            return None
        limits = {"memory_bytes": self._memory_bytes, "has_own_processes": can_have_own_processes()}
        return View.model_validate({"readable": self._readable, "writable": [folder, compile_cache], **limits})
