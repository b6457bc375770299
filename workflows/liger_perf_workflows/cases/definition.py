"""An op's definition: where it is, what it computes, and how it is called."""

import ast
from typing import cast

from liger_perf_workflows.cases.case import Case, Casebook
from liger_perf_workflows.record import Record


class PytorchVersion(Record):
    """Ops in plain PyTorch."""

    # By the op's name: a lambda over its own parameters, with `torch` and `F` in scope. It covers the calls whose
    # other arguments have their defaults.
    functions: dict[str, str] = {}
    # Python that defines more names for them.
    source: str = ""
    # Whether the benchmark script's PyTorch provider stands in where there is no function.
    or_the_script: bool = False

    def lambda_of(self, op: str) -> ast.Lambda:
        return cast(ast.Lambda, ast.parse(f"({self.functions[op]})", mode="eval").body)

    def names_read_by(self, op: str) -> set[str]:
        return {each.id for each in ast.walk(self.lambda_of(op)) if isinstance(each, ast.Name)}

    def places_in(self, case: Case) -> dict[str, int] | None:
        """By parameter of the function, the place of its argument. None if it doesn't cover the call."""
        if case.op not in self.functions or case.wrapping or not case.parameters:
            return None
        signature = self.lambda_of(case.op).args
        names = [each.arg for each in signature.args]
        given = list(zip(case.parameters, case.args, strict=False))
        places = {parameter.name: index for index, (parameter, _) in enumerate(given) if parameter.name in names}
        others = ((parameter, arg) for parameter, arg in given if parameter.name not in names)
        has_all = places.keys() >= set(names[: len(names) - len(signature.defaults)])
        is_covered = all(not parameter.is_required and arg == parameter.default for parameter, arg in others)
        return places if has_all and is_covered else None


class OpDefinition(Record):
    kernel: str
    pytorch: PytorchVersion
    casebook: Casebook

    @property
    def pytorch_to_time(self) -> PytorchVersion | None:
        """One source for all of the timed calls: the function, or else the script if that times the op alone."""
        script = self.casebook.script
        if self.pytorch.places_in(script.own[0]) is not None:
            return PytorchVersion(functions=self.pytorch.functions)
        is_usable = self.pytorch.or_the_script and script.times_op_alone and not script.failure
        return PytorchVersion(or_the_script=True) if is_usable else None
