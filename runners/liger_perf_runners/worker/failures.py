"""What an exception means: one line for a report, and whether the process can still use its GPU."""

import torch

from liger_perf_workflows.record import Refusal


def describe(error: BaseException) -> str:
    if isinstance(error, Refusal):
        return str(error)
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    # Triton's compiler quotes the source first and gives the cause last.
    line = lines[-1] if any(kind.__name__ == "CompilationError" for kind in type(error).__mro__) else lines[0]
    if line.endswith(":"):
        # torch.compile only announces the cause on its first line.
        line = " ".join(lines[:2])
    return f"{type(error).__name__}: {line[:300]}"


def context_is_lost(device: str) -> bool:
    try:
        if device == "cuda":
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False
