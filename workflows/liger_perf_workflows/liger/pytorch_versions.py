"""The ops that `pytorch_versions.toml` defines in plain PyTorch, and the calls that each definition covers."""

import ast
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from liger_perf_workflows.cases.case import Case, ScriptCases

_LAMBDAS: dict[str, str] = tomllib.loads(Path(__file__).with_name("pytorch_versions.toml").read_text())


@dataclass(frozen=True)
class Definition:
    source: str
    # By the name of a parameter, the place of its argument.
    places: dict[str, int]


def definition_for(case: Case) -> Definition | None:
    if case.op not in _LAMBDAS or case.wrapping or not case.parameters:
        return None
    source = f"({_LAMBDAS[case.op]})"
    signature = next(node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.arguments))
    names = [each.arg for each in signature.args]
    given = list(zip(case.parameters, case.args, strict=False))
    places = {parameter.name: index for index, (parameter, _) in enumerate(given) if parameter.name in names}
    others = ((parameter, arg) for parameter, arg in given if parameter.name not in names)
    has_all = places.keys() >= set(names[: len(names) - len(signature.defaults)])
    is_covered = all(not parameter.is_required and arg == parameter.default for parameter, arg in others)
    return Definition(source, places) if has_all and is_covered else None


def peer_source(script: ScriptCases) -> Literal["script", "definition"] | None:
    """Where the PyTorch version of the script's calls comes from."""
    if definition_for(script.own[0]):
        return "definition"
    return "script" if script.times_op_alone and not script.failure else None
