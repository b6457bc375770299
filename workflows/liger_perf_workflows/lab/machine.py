"""The GPU and toolchain that a figure belongs to."""

from pydantic import Field

from liger_perf_workflows.record import Record
from liger_perf_workflows.request import GpuFamily

_FAMILY_BY_MAJOR = {8: GpuFamily.AMPERE, 9: GpuFamily.HOPPER, 10: GpuFamily.BLACKWELL, 12: GpuFamily.BLACKWELL}


class Machine(Record):
    gpu: str
    capability: tuple[int, int]
    multiprocessors: int
    threads_per_multiprocessor: int
    shared_bytes_per_multiprocessor: int
    driver: str = ""
    # Tells two GPUs of one name apart.
    card: str = Field(default="", exclude_if=lambda card: not card)
    torch: str = ""
    triton: str = ""
    # What the checkout's own `infer_device_arch()` calls this GPU, where it has that function.
    liger_arch: str | None = None
    # A dry run: there is no GPU, and nothing is timed.
    simulated: bool = False
    # Only of a GPU that is compiled for, and never run on.
    amd_arch: str = Field(default="", exclude_if=lambda arch: not arch)

    @property
    def family(self) -> GpuFamily | None:
        return None if self.amd_arch else _FAMILY_BY_MAJOR.get(self.capability[0])

    @property
    def toolchain(self) -> str:
        return f"torch {self.torch}, Triton {self.triton}" + (f", driver {self.driver}" if self.driver else "")

    def compiles_like(self, other: "Machine") -> bool:
        """Whether code that is right on one is right on the other."""
        same = {"capability", "multiprocessors", "torch", "triton", "simulated"}
        return self.model_dump(include=same) == other.model_dump(include=same)


class Ceilings(Record):
    """What a large copy and a large 16-bit matrix product reach on this GPU."""

    bytes_per_us: float
    operations_per_us: float
