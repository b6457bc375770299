"""What an exception means: one line for a report, and whether the process can still use its GPU."""

import traceback

import torch

from liger_perf_workflows.lab.experiments import Cause
from liger_perf_workflows.liger.paths import PACKAGE_FOLDER
from liger_perf_workflows.record import Refusal

# How Triton's interpreter says that it lacks something. It has no class of error for that.
NOT_INTERPRETED = "not supported in interpreter mode"
# How PyTorch says that it has no kernel for a CPU, or no GPU.
_NOT_ON_A_CPU = ("with arguments from the 'CPU' backend", "not compiled with CUDA enabled", "Found no NVIDIA driver")
_LONGEST_LINE = 300


class StrayAccess(IndexError):
    pass


def cause_of(error: BaseException, device: str) -> Cause:
    """Triton wraps what a kernel raises."""
    chain = [error]
    while chain[-1].__cause__:
        chain.append(chain[-1].__cause__)
    if any(isinstance(each, torch.OutOfMemoryError) or is_out_of_memory(str(each)) for each in chain):
        return Cause.OUT_OF_MEMORY
    if any(isinstance(each, StrayAccess) for each in chain):
        return Cause.STRAY_ACCESS
    lacks = (NOT_INTERPRETED, *_NOT_ON_A_CPU) if device == "cpu" else (NOT_INTERPRETED,)
    if any(words in str(each) for each in chain for words in lacks):
        return Cause.NOT_INTERPRETED
    if context_is_lost(device):
        return Cause.GPU_LOST
    last = traceback.extract_tb(error.__traceback__)[-1]
    has_refused = PACKAGE_FOLDER in last.filename and (last.line or "").startswith(("raise ", "assert "))
    return Cause.REFUSED if has_refused else Cause.RAISED


def is_out_of_memory(message: str) -> bool:
    """CUDA's driver, cuBLAS and Triton raise plain errors for it, and pytest's workers pass on only text."""
    return "out of memory" in message.lower() or "_ALLOC_FAILED" in message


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
    return f"{type(error).__name__}: {_shortened(line)}"


def _shortened(line: str) -> str:
    """To its whole sentences, unless they are a small part of what fits."""
    if len(line) <= _LONGEST_LINE:
        return line
    sentences, stop, _ = line[:_LONGEST_LINE].rpartition(". ")
    return f"{sentences}." if stop and len(sentences) > _LONGEST_LINE // 2 else f"{line[:_LONGEST_LINE]}…"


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
