"""What an exception means: one line for a report, and whether the process can still use its GPU."""

import traceback

import torch

from liger_perf_workflows.record import Refusal


def describe(error: BaseException) -> str:
    if isinstance(error, Refusal):
        return str(error)
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [_raising_line(error)]
    # Triton's compiler quotes the source first and gives the cause last.
    line = lines[-1] if any(kind.__name__ == "CompilationError" for kind in type(error).__mro__) else lines[0]
    if "CompilationError" in line and "^" in lines[:-1]:
        # Inductor wraps such an error, and puts advice after its cause.
        line = lines[lines.index("^") + 1]
    elif line.endswith(":"):
        # torch.compile only announces the cause on its first line.
        line = " ".join(lines[:2])
    return f"{type(error).__name__}: {line[:300]}"


def _raising_line(error: BaseException) -> str:
    """All that a bare `assert` has to say."""
    frames = traceback.extract_tb(error.__traceback__)
    return f"`{frames[-1].line}`" if frames and frames[-1].line else "it gives no reason"


def context_is_lost(device: str) -> bool:
    try:
        if device == "cuda":
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False
