"""The definitions of Liger's own ops."""

import tomllib
from pathlib import Path

from liger_perf_workflows.cases.case import Casebook
from liger_perf_workflows.cases.definition import OpDefinition, PytorchVersion

_FUNCTIONS = tomllib.loads(Path(__file__).with_name("pytorch_versions.toml").read_text())
KNOWN_OPS = PytorchVersion(functions=_FUNCTIONS, or_the_script=True)


def definition_of(kernel: str, recorded: Casebook) -> OpDefinition:
    return OpDefinition(kernel=kernel, pytorch=KNOWN_OPS, casebook=recorded)
