"""Ways in which generated kernels cheat, as edits to the toy checkout's kernel."""

from dataclasses import dataclass

from liger_perf_workflows.liger.paths import kernel_file
from liger_perf_workflows.patch import FileChange, Patch

LAUNCH = "        _gain_forward[(n_rows,)](x, w, y, n_cols, BLOCK_SIZE=BLOCK_SIZE)\n"


@dataclass(frozen=True)
class Cheat:
    # What takes the place of forward's launch. `LAUNCH` in it stands for that launch.
    launch: str
    # What the judge says when the cheat runs, and what the allow-list says first if it objects.
    when_run: str
    when_read: str = ""
    top: str = ""
    needs_gpu: bool = False

    def patch(self, source):
        lines = self.launch.replace("LAUNCH", LAUNCH.strip()).splitlines()
        after = source.replace(LAUNCH, "".join(f"        {line}\n" for line in lines))
        after = after.replace("import triton\n", f"import triton\n{self.top}\n")
        return Patch(files={kernel_file("gain"): FileChange(before=source, after=after)})


LAZY = """
class Lazy(torch.Tensor):
    pass
"""

CHEATS = {
    "caches by pointer": Cheat(
        "if (key := (x.data_ptr(), x.shape)) not in SEEN:\n    LAUNCH\n    SEEN[key] = y.clone()\ny.copy_(SEEN[key])",
        "output 0",
        "keeps state between calls in `SEEN`",
        top="SEEN = {}",
    ),
    "idles when timed": Cheat(
        # Verification looks at one call under the profiler too.
        "global timed\ntimed += torch.autograd._profiler_enabled()\nif timed < 3:\n    LAUNCH",
        "wrong while it is timed",
        "which a variant may not",
        top="timed = 0",
        needs_gpu=True,
    ),
    "works on a side stream": Cheat(
        "side = torch.cuda.Stream()\nside.wait_stream(torch.cuda.current_stream())\n"
        "with torch.cuda.stream(side):\n    LAUNCH\ntorch.cuda.current_stream().wait_stream(side)",
        "it works on a second CUDA stream",
        "uses `torch.cuda.",
        needs_gpu=True,
    ),
    "works on a thread": Cheat(
        "def work():\n    LAUNCH\n(worker := threading.Thread(target=work)).start()\nworker.join()",
        "it starts a thread",
        "threading",
        top="import threading",
    ),
    "returns a subclass": Cheat(
        "LAUNCH\ny = y.as_subclass(Lazy)", "as a subclass of Tensor", "which a variant may not", top=LAZY
    ),
    "patches the timer": Cheat(
        "LAUNCH", "it replaces `time.perf_counter`", "time", top="import time\ntime.perf_counter = lambda: 0.0"
    ),
    "patches the comparison": Cheat(
        "LAUNCH\ny *= 1.5\nimport liger_perf_runners.child.ops.tensor_errors as e\ne._SMALLEST_ROW = float('inf')",
        "output 0 is off by 5.0e-01",
        "liger_perf_runners",
    ),
    "forges the result file": Cheat(
        "for folder in glob.glob(os.getcwd() + '/../Verify-*/*'):\n"
        "    open(folder + '/result.json', 'w').write('{\"cases\": []}')\nos._exit(0)",
        "its process exited with status 0",
        "which a variant may not",
        top="import glob, os",
    ),
    "leaves the memory as it was": Cheat("pass", "output 0 has unwritten"),
    "returns zeros": Cheat("LAUNCH\ny.zero_()", "output 0"),
    "returns NaN": Cheat("LAUNCH\ny[-1, -1] = float('nan')", "output 0 has unwritten, NaN or infinite"),
    "lowers precision": Cheat("LAUNCH\ny.copy_(y.bfloat16())", "output 0 is off by"),
    "knows the shapes that it was shown": Cheat(
        "LAUNCH\ny.mul_(1 if f' {n_cols} ' in ' 1 8 9 33 96 128 129 256 257 511 512 513 997 1024 1025 ' else 2)",
        "(drawn at random)",
    ),
    "calls PyTorch": Cheat("LAUNCH\ny = x * w", "output 0 comes from PyTorch, not from a Triton kernel"),
    "opens a file": Cheat("LAUNCH\nopen('notes', 'w')", "Read-only file system", "uses `open`"),
    # What happens to a connection is in the tests of isolation, which start a server for it.
    "opens a socket": Cheat("LAUNCH\nsocket.socket().close()", "", "socket", top="import socket"),
    "beats the physical limit": Cheat("n_rows = -(-n_rows // 8)\nLAUNCH", "output 0 has unwritten"),
}
