"""Runs in a process of its own, since Triton chooses between compiling and interpreting once and for all."""

import importlib
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from liger_perf_runners.child.toolchain.interpreter import start_interpreting


def start(interpret):
    if interpret:
        start_interpreting()


@contextmanager
def imported(files):
    with tempfile.TemporaryDirectory() as folder:
        for path, source in files.items():
            (Path(folder) / path).parent.mkdir(parents=True, exist_ok=True)
            # So that settings meant for a GPU apply.
            (Path(folder) / path).write_text(source.replace('.type == "cuda"', '.type == "cpu"'))
        sys.path.insert(0, f"{folder}/src")
        try:
            yield importlib.import_module("liger_kernel.ops.sample")
        finally:
            sys.path.pop(0)
            for name in [name for name in sys.modules if name.startswith("liger_kernel")]:
                del sys.modules[name]


def results(files, rows, width):
    """What the sample returns, and the names of the PyTorch ops that made or read a tensor of the input's size."""
    import torch

    from liger_perf_runners.child.toolchain.torch_internals import TorchDispatchMode

    passes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            result = op(*args, **kwargs or {})
            if any(torch.is_tensor(each) and each.shape == (rows, width) for each in (*args, result)):
                passes.append(op.overloadpacket.__name__)
            return result

    # New tensors then hold NaN, so that an unwritten element shows.
    torch.use_deterministic_algorithms(True)
    torch.manual_seed(0)
    with imported(files) as sample, Watch():
        tensors = sample.run(rows, width)
    return [each.detach().numpy() for each in tensors], passes


def compiled(files, rows, width):
    """Each launch's spilled bytes and PTX on an H100."""
    from fixtures.made_up import MACHINE
    from liger_perf_runners.child.toolchain.compiler import Compiler
    from liger_perf_runners.child.toolchain.launch_hooks import watching

    compiler, launches = Compiler(MACHINE), []

    def compile_only(kernel, grid, args, kwargs):
        wanted = compiler.specialize(kernel, args, kwargs)[0]
        launches.append((compiler.resources(wanted).spill_bytes, compiler.assembly(wanted)))
        return False

    with imported(files) as sample, watching(compile_only):
        sample.run(rows, width)
    return launches
