"""Which cases a job times: the regime that it optimizes for, and the others that it must not harm."""

import re

from liger_perf_workflows.casebook import with_values
from liger_perf_workflows.cases import Case, Casebook, ScriptCases, distinct
from liger_perf_workflows.record import Record, Refusal
from liger_perf_workflows.request import Pass, Request, Shape

_NARROW = 512
_MANY_ROWS_ELEMENTS = 2**24


class Shapes(Record):
    regime: list[Case]
    others: list[Case]
    # Where the request's target has to hold. They are part of the regime.
    target: list[Case] = []

    @property
    def every(self) -> list[Case]:
        return [*self.regime, *self.others]

    @property
    def headline(self) -> Case:
        return max(self.regime, key=lambda case: case.main.elements)

    def in_regime(self, case: Case) -> bool:
        return any(case.identity == each.identity for each in self.regime)


def choose_shapes(casebook: Casebook, request: Request) -> Shapes:
    script = casebook.script
    if request.target and Pass.FULL not in (pair := {request.target.pass_, request.scope.timed_pass}) and len(pair) > 1:
        raise Refusal(f"The target is for {request.target.pass_}, which `scope={request.scope}` leaves as it is.")
    base = script.by_model[registry_name(script, request.model)] if request.model else script.own
    regime = _reshaped(base, request.shape, script)
    target = _reshaped(regime, request.target.shape, script) if request.target else []
    regime = distinct([*regime, *target])
    # The script's own model sweep runs at its second size; the largest is where the time goes.
    models = [case for cases in script.by_model.values() for case in (cases[:2][-1], cases[-1])]
    models.sort(key=lambda case: (case.width, case.rows))
    others = distinct([*regime, *script.own, *models, *_many_rows(regime)])[len(regime) :]

    def valued(cases: list[Case]) -> list[Case]:
        return [with_values(case, casebook.tests) for case in cases]

    return Shapes(regime=valued(regime), others=valued(others), target=valued(target))


def registry_name(script: ScriptCases, model: str) -> str:
    def plain(name: str) -> str:
        return re.sub(r"[^a-z0-9]", "", name.lower())

    for name in script.by_model:
        if plain(name) == plain(model):
            return name
    known = ", ".join(f"`{name}`" for name in script.by_model) or "none"
    raise Refusal(f"This kernel's benchmark script has no model `{model}`. It has: {known}.")


def _reshaped(cases: list[Case], shape: Shape, script: ScriptCases) -> list[Case]:
    axes = {"rows": "rows", "width": "width"} | script.axes
    sizes: dict[str, int] = {}
    for name, value in shape.items():
        if name in axes:
            if sizes.setdefault(axes[name], int(value)) != value:
                raise Refusal(f"`{name}={value}` contradicts another size given for the op's {axes[name]}.")
        elif name != "dtype" and script.other_sizes.get(name) != value:
            usable = ", ".join(f"`{each}`" for each in axes if len(each) > 2)
            raise Refusal(f"`{name}` is not a size of this op's inputs. Its sizes are: {usable}.")
    if "dtype" in shape:
        cases = [case.converted((case.main.dtype,), str(shape["dtype"])) for case in cases]
    # In a square case, nothing tells a tensor's rows from its width.
    template = next((case for case in reversed(cases) if case.rows != case.width), cases[-1])
    wanted = [(sizes.get("rows", case.rows), sizes.get("width", case.width)) for case in cases]
    recorded = {(case.rows, case.width): case for case in cases}
    return distinct([recorded.get(size) or template.resized(*size).named("requested") for size in wanted])


def _many_rows(regime: list[Case]) -> list[Case]:
    """Narrow rows come in great numbers, and an op may switch to another kernel for them."""
    largest = max(regime, key=lambda case: case.main.elements)
    factor = _MANY_ROWS_ELEMENTS // largest.main.elements
    is_narrow = largest.width <= _NARROW and factor > 1
    return [largest.resized(rows=largest.rows * factor).named("many rows")] if is_narrow else []
