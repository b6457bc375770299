"""The ways in which Liger's ops may stand in for a part of a model, each with every choice of its settings."""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from textwrap import indent

from liger_perf_workflows.cases.model_parts import Replacement
from liger_perf_workflows.record import Record


class Template(Record):
    flag: str
    label: str
    imports: list[str]
    arguments: int
    fits: str
    body: str
    unless: str = ""
    # Top-level definitions that `unless` needs.
    helpers: list[str] = []
    settings: dict[str, list[str]] = {}

    def choices(self, offers: Mapping[str, Sequence[str]]) -> Iterator[dict[str, str]]:
        """`offers` has the values of `$float` and the like."""

        def expanded(value: str) -> list[str]:
            name = next((each for each in offers if f"${each}" in value), None)
            return [filled(value, {name: each}) for each in offers[name]] if name else [value]

        values = ([each for value in its for each in expanded(value)] for its in self.settings.values())
        return (dict(zip(self.settings, each, strict=True)) for each in product(*values))

    def replacement(
        self, name: str, parameters: str, arguments: Sequence[str], settings: dict[str, str]
    ) -> Replacement:
        settings = {key: filled(its, numbered(arguments)) for key, its in settings.items()}
        body = filled(self.body, settings | numbered(arguments))
        source = f"def {name}({parameters}):\n{indent(body, '    ')}"
        return Replacement(
            flag=self.flag, label=self.label, name=name, source=source, imports=self.imports, settings=settings
        )


class Activation(Record):
    flag: str
    label: str
    op: str
    arguments: int


class _Templates(Record):
    modules: list[Template]
    functions: list[Template]
    activations: list[Activation]


TEMPLATES = _Templates.model_validate(tomllib.loads(Path(__file__).with_name("templates.toml").read_text()))


def filled(text: str, values: Mapping[str, str]) -> str:
    return re.sub(r"\$(\d|[a-z_]+)", lambda found: values.get(found[1], found[0]), text)


def numbered(arguments: Sequence[str]) -> dict[str, str]:
    return {str(place): name for place, name in enumerate(arguments)}


def file_of(replacements: Sequence[Replacement]) -> str:
    """The formatter sorts its imports."""
    imports = dict.fromkeys(line for each in replacements for line in each.imports)
    helpers = dict.fromkeys(text for each in replacements for text in each.helpers)
    constants = [each for each in helpers if each.startswith("_")]
    definitions = [*(each for each in helpers if each not in constants), *(each.source for each in replacements)]
    return "\n\n\n".join(filter(None, ["\n".join(imports), "\n".join(constants), *definitions])) + "\n"
