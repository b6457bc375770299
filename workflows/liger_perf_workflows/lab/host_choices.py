"""What a trace of the host's choices finds."""

from liger_perf_workflows.record import Record


class Chosen(Record):
    value: int
    # The function's integers, and the sizes of its tensors, each by the code that gives it.
    sizes: dict[str, int]


class Workload(Record):
    launches: int
    # Of PyTorch's products.
    operations: int
    # By Triton kernel: the programs of all its launches.
    programs: dict[str, int]
    results: list[tuple[int, ...]]


class Choices(Record):
    # For each case: by their numbers, the choices that were made with an integer, in that order.
    chosen: list[dict[int, Chosen]]
    # On the first case: the work as it is, and with each choice doubled. One that then fails is left out.
    workload: Workload
    doubled: dict[int, Workload]
