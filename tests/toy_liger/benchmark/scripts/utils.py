from dataclasses import dataclass


@dataclass
class SingleBenchmarkRunInput:
    x: int
    kernel_provider: str
    kernel_operation_mode: str
    extra_benchmark_config: dict


def run_benchmarks(**_):
    raise NotImplementedError("This checkout's scripts are only ever recorded.")
