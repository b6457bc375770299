"""Where a checkout keeps each kernel's benchmark script and tests."""

import tomllib
from pathlib import Path

_EXCEPTIONS: dict[str, dict[str, str]] = tomllib.loads(Path(__file__).with_name("exceptions.toml").read_text())


def script_file(kernel: str) -> str:
    return f"benchmark/scripts/{_EXCEPTIONS['scripts'].get(kernel, f'benchmark_{kernel}.py')}"


def gate_file(kernel: str) -> str:
    return f"test/transformers/test_{kernel}.py"


def peer_definition(kernel: str) -> str | None:
    return _EXCEPTIONS["peers"].get(kernel)
