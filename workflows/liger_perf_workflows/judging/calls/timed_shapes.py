"""Which cases a job times: the regime that it optimizes for, and the others that it must not harm."""

import re
from collections.abc import Collection

from liger_perf_workflows.cases.case import Case, Casebook, ScriptCases, distinct
from liger_perf_workflows.judging.calls.recording import with_values
from liger_perf_workflows.options.kernel_requests import KernelRequest, SearchRequest, Shape
from liger_perf_workflows.options.values import is_shape_name
from liger_perf_workflows.record import Record, Refusal
from liger_perf_workflows.request import Pass

_NARROW = 512
_MANY_ROWS_ELEMENTS = 2**24


class Shapes(Record):
    regime: list[Case]
    others: list[Case]
    # Where the request's target has to hold. They are part of the regime.
    target: list[Case] = []
    # Those of the others that a gain is judged on too: the registry's models, unless the request names a shape.
    models: list[Case] = []

    @property
    def every(self) -> list[Case]:
        return [*self.regime, *self.others]

    @property
    def headline(self) -> Case:
        return max(self.regime, key=lambda case: case.main.elements)

    @property
    def judged(self) -> list[list[Case]]:
        """The groups of cases over which a gain is averaged. Each group counts the same."""
        return list(filter(None, [self.regime, self.models]))

    @property
    def guarded_only(self) -> list[Case]:
        return [case for case in self.others if case not in self.models]

    def in_regime(self, case: Case) -> bool:
        return any(case.identity == each.identity for each in self.regime)

    def keeping(self, cases: Collection[Case]) -> "Shapes":
        groups = {"regime": self.regime, "others": self.others, "target": self.target, "models": self.models}
        kept = {each.identity for each in cases}
        return Shapes(**{name: [each for each in its if each.identity in kept] for name, its in groups.items()})


def choose_shapes(casebook: Casebook, request: KernelRequest) -> Shapes:
    script = casebook.script
    base = script.by_model[registry_name(script, request.model)] if request.model else script.own
    regime = distinct([case for shape in request.shapes for case in _reshaped(base, shape, script)])
    target = _at_the_target(regime, request, script) if isinstance(request, SearchRequest) else []
    regime = distinct([*regime, *target])
    # The script's own model sweep runs at its second size; the largest is where the time goes.
    models = [case for cases in script.by_model.values() for case in (cases[:2][-1], cases[-1])]
    models.sort(key=lambda case: (case.width, case.rows))
    others = distinct([*regime, *script.own, *models, *_many_rows(regime)])[len(regime) :]

    def valued(cases: list[Case]) -> list[Case]:
        return [with_values(case, casebook.tests) for case in cases]

    is_open = isinstance(request, SearchRequest) and not (request.model or request.shape or request.target)
    judged = [case for case in others if is_open and case.origin in script.by_model]
    return Shapes(regime=valued(regime), others=valued(others), target=valued(target), models=valued(judged))


def registry_name(script: ScriptCases, model: str) -> str:
    def plain(name: str) -> str:
        return re.sub(r"[^a-z0-9]", "", name.lower())

    for name in script.by_model:
        if plain(name) == plain(model):
            return name
    if not script.by_model:
        raise Refusal(
            f"This kernel's benchmark script takes no shapes from a model, so it has none for `{model}`. "
            "Give sizes such as `rows` and `width` in place of `model`."
        )
    known = ", ".join(f"`{name}`" for name in script.by_model)
    raise Refusal(f"This kernel's benchmark script has no model `{model}`. It has: {known}.")


def _at_the_target(regime: list[Case], request: SearchRequest, script: ScriptCases) -> list[Case]:
    if (target := request.target) is None:
        return []
    if Pass.FULL not in (pair := {target.pass_, request.scope.timed_pass}) and len(pair) > 1:
        raise Refusal(f"The target is for {target.pass_}, which `scope={request.scope}` leaves as it is.")
    return _reshaped(regime, target.shape, script)


def _reshaped(cases: list[Case], shape: Shape, script: ScriptCases) -> list[Case]:
    if not shape:
        return distinct(cases)
    axes, places = {"rows": "rows", "width": "width"} | script.axes, _further_sizes(cases[-1], script)
    sizes: dict[str, int] = {}
    further: dict[tuple[int, int], int] = {}
    for name, value in shape.items():
        if name in axes:
            if sizes.setdefault(axes[name], int(value)) != value:
                raise Refusal(f"`{name}={value}` contradicts another size given for the op's {axes[name]}.")
        elif name in places:
            if further.setdefault(places[name], int(value)) != value:
                raise Refusal(f"`{name}={value}` contradicts another name for the same size.")
        elif name != "dtype" and script.other_sizes.get(name) != value:
            usable = ", ".join(f"`{each}`" for each in (*axes, *places) if is_shape_name(each))
            raise Refusal(f"`{name}` is not a size of this op's inputs. Its sizes are: {usable}.")
    if "dtype" in shape:
        cases = [case.converted((case.main.dtype,), str(shape["dtype"])) for case in cases]
    # In a square case, nothing tells a tensor's rows from its width.
    template = next((case for case in reversed(cases) if case.rows != case.width), cases[-1])
    wanted = [(sizes.get("rows", case.rows), sizes.get("width", case.width)) for case in cases]
    recorded = {(case.rows, case.width): case for case in cases}
    cases = [recorded.get(size) or template.resized(*size).named("requested") for size in wanted]
    # Tensors' axes first, since one may change an integer that has to divide it.
    for place in sorted(further, key=lambda place: place[0] in template.outline.integers):
        cases = [case.with_size(*place, further[place]).named("requested") for case in cases]
    return distinct(cases)


def _further_sizes(case: Case, script: ScriptCases) -> dict[str, tuple[int, int]]:
    """Each size but the rows and the width, by every name that it has: as an argument's place and axis."""
    if case.ties is None:
        return {}
    tied = {(tie.arg, tie.axis) for tie in case.ties.sizes}
    integers = {case.name_of(index): (index, 0) for index in case.outline.integers}
    axes = {
        f"{case.name_of(arg).lower().strip('_')}_axis{axis}_size": (arg, axis)
        for arg, axis in (group.places[0] for group in case.ties.others)
    }
    named = {name: place for name, place in (script.further_axes | integers | axes).items() if place not in tied}
    groups = {name: case.ties.group_of(*place) for name, place in named.items()}
    return {name: group.places[0] if group else named[name] for name, group in groups.items()}


def _many_rows(regime: list[Case]) -> list[Case]:
    """Narrow rows come in great numbers, and an op may switch to another kernel for them."""
    largest = max(regime, key=lambda case: case.main.elements)
    factor = _MANY_ROWS_ELEMENTS // largest.main.elements
    is_narrow = largest.width <= _NARROW and factor > 1
    return [largest.resized(rows=largest.rows * factor).named("many rows")] if is_narrow else []
