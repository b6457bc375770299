"""The host's choices: integers from which the turns of a loop follow, and how to put another value in their place."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import libcst as cst

from liger_perf_workflows.source.edits import Edits
from liger_perf_workflows.source.flow import Flow
from liger_perf_workflows.source.gpu_checks import with_gpu_check
from liger_perf_workflows.source.op_files import Project
from liger_perf_workflows.source.syntax import assignment, bound, code, find, mentioned, read, simple, statements, walk

# What reads one of these is a fact about the input, and no choice.
_FACTS = {"shape", "size", "numel", "item", "stride", "dim", "ndim"}


@dataclass(frozen=True, eq=False)
class Choice:
    host: Flow
    # The variable that holds it.
    name: str
    statement: cst.BaseStatement
    # Another value is given after that statement if it sets the variable, and else before it.
    is_set_there: bool
    # For a constant of the module or a bare number, which gets a variable of its own: where it is used.
    uses: tuple[cst.BaseExpression, ...] = ()
    # By the source alone, a larger value makes fewer turns.
    divides: bool = False

    @property
    def parameter(self) -> str | None:
        """The one whose value it may hold."""
        given = assignment(self.statement) if self.is_set_there else None
        name = self.name if given is None or self.name in read(given[1]) else code(given[1])
        return name if name in self.host.parameters else None

    @property
    def is_bounded_later(self) -> bool:
        later = (each for each in self.host.neighbours(self.statement) if self.host.runs_before(self.statement, each))
        return any(self.name in bound(each) for each in later)

    @property
    def dials(self) -> dict[str, str]:
        """The other numbers from which it follows and which a caller may pass, each with its default."""
        if not (self.is_set_there and (given := assignment(self.statement))) or self.parameter:
            return {}
        lines = find(self.host.function, cst.SimpleStatementLine)
        earlier = [each for each in lines if self.host.runs_before(each, self.statement)]
        names = _deciding([given[1]], earlier)[0] - {name for each in earlier for name in bound(each)}
        own = {name: its for name, its in defaults_of(self.host).items() if name in names}
        return {name: its for name, its in own.items() if its.isdigit() or its.isupper() or its == "None"}

    @property
    def known_sizes(self) -> set[str]:
        """Code for sizes of the input that holds in every call, as a name or a tensor's last axis."""
        earlier = [each for each in statements(self.host.function) if self.host.runs_before(each, self.statement)]
        names = {name for each in earlier if simple(each) and _is_a_fact(each) for name in bound(each)}
        required = [each.name.value for each in self.host.function.params.params if each.default is None]
        return names | {f"{name}.shape[-1]" for name in required}


def defaults_of(host: Flow) -> dict[str, str]:
    parameters = (*host.function.params.params, *host.function.params.kwonly_params)
    return {each.name.value: code(each.default) for each in parameters if each.default}


def choices_in(project: Project) -> list[Choice]:
    return [choice for host in project.hosts for choice in _choices_of(host, project.modules[host.path])]


def likely_sizes(project: Project) -> list[Choice]:
    """Without running anything: those that divide the work, each where it is first set."""
    first: dict[tuple[Flow, str], Choice] = {}
    for choice in (each for each in choices_in(project) if each.divides):
        first.setdefault((choice.host, choice.name), choice)
    return list(first.values())


def with_code(project: Project, added: Mapping[Choice, str]) -> dict[str, str]:
    """The sources, with code that may change each of those variables."""
    edits = Edits()
    for choice, lines in added.items():
        for use in choice.uses:
            edits.replace(use, choice.name)
        naming = "".join(f"{choice.name} = {code(use)}\n" for use in choice.uses[:1])
        (edits.after if choice.is_set_there else edits.before)(choice.statement, naming + lines)
    edited = {path: edits.made_in(project.modules[path]) for path in {choice.host.path for choice in added}}
    return project.sources | {path: with_gpu_check(module).code for path, module in edited.items()}


def _choices_of(host: Flow, module: cst.Module) -> Iterator[Choice]:
    loops = [each for each in find(host.function, cst.For) if _is_plain(host, each) and find(each.body, cst.Call)]
    settings = [each for each in find(host.function, cst.SimpleStatementLine) if _is_plain(host, each)]
    deciding, divisors = _deciding([loop.iter for loop in loops], settings)
    for statement in settings:
        if (given := assignment(statement)) and given[0] in deciding and not _is_a_fact(statement):
            yield Choice(host, given[0], statement, is_set_there=True, divides=given[0] in divisors)
    constants = {given[0] for given in map(assignment, module.body) if given} - bound(host.function)
    for name in sorted(deciding & {*host.parameters, *constants}):
        first = next(each for each in statements(host.function) if name in read(each))
        if name in host.parameters:
            yield Choice(host, name, first, is_set_there=False, divides=name in divisors)
        else:
            uses = tuple(each for each in find(host.function.body, cst.Name) if each.value == name)
            yield Choice(host, host.unused_name(name.lower().strip("_")), first, False, uses, name in divisors)
    for loop in loops:
        for step in (each for each in _divisors(loop.iter) if isinstance(each, cst.Integer) and each.value != "1"):
            numbers = (each for each in _beside_the_index(loop) if code(each) == step.value)
            yield Choice(host, host.unused_name("chunk_size"), loop, False, (step, *numbers), divides=True)


def _beside_the_index(loop: cst.For) -> Iterator[cst.BaseExpression]:
    """Operands of the same operation as the loop's variable. An equal number elsewhere means something else."""
    for node in walk(loop.body):
        operands = [each.value for each in node.args] if isinstance(node, cst.Call) else []
        operands += [node.left, node.right] if isinstance(node, cst.BinaryOperation) else []
        if any(mentioned(loop.target) & read(each) for each in operands):
            yield from operands


def _deciding(wanted: list[cst.BaseExpression], settings: list[cst.SimpleStatementLine]) -> tuple[set[str], set[str]]:
    """The names from which those expressions follow, and those of them that stand as the nearest divisors."""
    names, divisors, is_divided = set[str](), set[str](), False
    while wanted:
        found = {name for each in wanted for divisor in _divisors(each) for name in read(divisor)}
        divisors, is_divided = divisors if is_divided else found, is_divided or bool(found)
        new = {name for each in wanted for name in read(each)} - names
        names |= new
        wanted = [given[1] for given in map(assignment, settings) if given and given[0] in new]
    return names, divisors


def _divisors(expression: cst.BaseExpression) -> Iterator[cst.BaseExpression]:
    for node in walk(expression):
        match node:
            case cst.BinaryOperation(operator=cst.FloorDivide() | cst.Divide(), right=divisor):
                yield divisor
            case cst.Call(func=cst.Name(value="range"), args=[_, _, step]):
                yield step.value
            case cst.Call(func=cst.Attribute(value=owner, attr=cst.Name(value="cdiv" | "split")), args=args):
                yield from (each.value for each in args[code(owner) in ("torch", "triton") :][:1])


def _is_plain(host: Flow, statement: cst.BaseStatement) -> bool:
    """It runs at most once in a call of the function."""
    holders = (each for each in host.around(statement) if each not in (statement, host.function))
    return not any(isinstance(each, cst.For | cst.While | cst.FunctionDef) for each in holders)


def _is_a_fact(statement: cst.BaseStatement) -> bool:
    given = getattr(simple(statement), "value", None)
    while isinstance(given, cst.Subscript | cst.Call) and code(getattr(given, "func", given)) != "len":
        given = given.value if isinstance(given, cst.Subscript) else given.func
    return isinstance(given, cst.Call) or (isinstance(given, cst.Attribute) and given.attr.value in _FACTS)
