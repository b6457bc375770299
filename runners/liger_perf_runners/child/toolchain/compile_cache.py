"""Triton's cache in two layers: a child writes to its own, and reads the shared one too."""

import copy
import os
from pathlib import Path
from typing import Any

from triton.runtime.cache import FileCacheManager

from liger_perf_runners.exchange.child_task import ChildTask

_SHARED = "TRITON_SHARED_CACHE_DIR"


def use_caches(task: ChildTask) -> None:
    # Through the environment, since Liger's tests start processes of their own.
    os.environ[_SHARED] = str(task.shared_compile_cache)
    os.environ["TRITON_CACHE_DIR"] = str(task.compile_cache)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(task.compile_cache / "inductor")


class LayeredCache(FileCacheManager):  # type: ignore[misc]
    def get_file(self, filename: str) -> Any:
        return super().get_file(filename) or FileCacheManager.get_file(self._shared(), filename)

    def get_group(self, filename: str) -> Any:
        return super().get_group(filename) or FileCacheManager.get_group(self._shared(), filename)

    def _shared(self) -> "LayeredCache":
        shared = copy.copy(self)
        shared.cache_dir = str(Path(os.environ[_SHARED], self.key))
        return shared
