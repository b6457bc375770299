"""A model's forward with its head and its loss fused, derived from the installed source.

What the model does to its logits is read as a scale and a softcap. The scale moves to the hidden states.
"""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from textwrap import indent

from liger_perf_workflows.cases.model_parts import Replacement
from liger_perf_workflows.liger.paths import FUSED_LOSS, PLAIN_LOSS
from liger_perf_workflows.patching.copied_code import Copy, Unfit, names_in

_MODELS = "liger_kernel.transformers.model"
_CASTS = ("float", "contiguous", "to", "type_as")
_TANH = "tanh"
# An operator, and the code of its other operand.
_Step = tuple[str, str]

_FUSED = """{logits} = {fields_unset} = None
if skip_logits and labels is None:
    raise ValueError("skip_logits is True, but labels is None")
if skip_logits is None:
    skip_logits = self.training and labels is not None

if {conditions}:
    shift_labels = {kwargs}.pop("shift_labels", None)
    result = {call}
    {loss}, _, {fields} = unpack_cross_entropy_result(result)
else:
{unfused}
"""
CAN_FUSE = """def _can_fuse(model, head, hidden_states):
    # The kernel reads the head's weight and never calls it, so it would pass over an adapter or a hook.
    has_hooks = head._forward_hooks or head._forward_pre_hooks or "forward" in vars(head)
    if type(head) is not torch.nn.Linear or has_hooks or model.loss_function is not ForCausalLMLoss:
        return False
    # It makes the head's gradient only along with that of the hidden states.
    return hidden_states.requires_grad or not torch.is_grad_enabled()"""
# Decorators of transformers that take `return_dict`.
_MAKE_TUPLES = {"can_return_tuple", "capture_outputs"}
_KEEP_LOGITS = "_keep_logits_in_tuples"
TUPLES_WITH_LOGITS = f"""def {_KEEP_LOGITS}(forward):
    # transformers leaves logits that are None out of a tuple, which would move all that follows them.
    @wraps(forward)
    def wrapper(self, *args, return_dict=None, **kwargs):
        output = forward(self, *args, return_dict=True, **kwargs)
        if isinstance(output, tuple) or (self.config.return_dict if return_dict is None else return_dict):
            return output
        values = ((field.name, getattr(output, field.name)) for field in fields(output))
        return tuple(value for name, value in values if value is not None or name == "logits")

    return wrapper"""
PLAIN_LOSS_FUNCTION = Replacement(
    flag=PLAIN_LOSS,
    label="CrossEntropyLoss",
    name="cross_entropy_loss",
    imports=["import torch", "from liger_kernel.transformers.functional import liger_cross_entropy"],
    source="""def cross_entropy_loss(
    logits, labels, vocab_size, num_items_in_batch=None, ignore_index=-100, shift_labels=None, **kwargs
):
    if shift_labels is None:
        shift_labels = torch.nn.functional.pad(labels[..., 1:], (0, 1), value=ignore_index)
    # A copy, since the kernel may write the gradient over its input.
    logits = logits.to(torch.float32, copy=True).reshape(-1, vocab_size)
    reduction = "mean" if num_items_in_batch is None else "sum"
    targets = shift_labels.reshape(-1).to(logits.device)
    loss = liger_cross_entropy(logits, targets, ignore_index=ignore_index, reduction=reduction)
    return loss if num_items_in_batch is None else loss / torch.as_tensor(num_items_in_batch).to(loss.device)""",
)


@dataclass(frozen=True)
class Head:
    # The model's attribute.
    name: str
    has_bias: bool
    # By the output classes of the model's file: whether Liger has its own version.
    outputs: Mapping[str, bool]
    # What those versions add.
    fields: Sequence[str]


@dataclass
class _Logits:
    """What happens between the head and the loss."""

    variable: str
    head: str
    hidden: ast.expr | None = None
    scales: list[_Step] = field(default_factory=list)
    softcap: str = ""
    # Under these the model does something else, and so needs its logits.
    exceptions: list[ast.expr] = field(default_factory=list)

    def follow(self, statement: ast.stmt) -> None:
        if not isinstance(statement, ast.If):
            self.scales += self._steps_of(statement)
            return
        if self.variable in names_in(statement.test):
            raise _unreadable(statement)
        try:
            steps = [step for each in statement.body for step in self._steps_of(each)]
        except Unfit:
            steps = []
        if statement.orelse and self.variable in names_in(ast.Module(statement.orelse, [])):
            raise _unreadable(statement)
        if cap := _cap_in(steps):
            self.scales += steps
            self.softcap = _only_if(cap, statement.test)
        else:
            self.exceptions.append(statement.test)

    def settle(self) -> None:
        if cap := _cap_in(self.scales[-3:]):
            self.scales, self.softcap = self.scales[:-3], self.softcap or cap
        elif self.softcap:
            raise Unfit("It changes its logits after their softcap.")
        if any(operator == _TANH for operator, _ in self.scales):
            raise Unfit("It bounds its logits in another way than with a softcap.")

    def _steps_of(self, statement: ast.stmt) -> list[_Step]:
        match statement:
            case ast.Assign(targets=[ast.Name(id=self.variable)], value=value):
                try:
                    return self._steps(value)
                except Unfit:
                    pass
        raise _unreadable(statement)

    def _steps(self, value: ast.expr) -> list[_Step]:
        match value:
            case ast.Name(id=self.variable):
                return []
            case ast.Call(func=head, args=[hidden]) if ast.unparse(head) == self.head and self.hidden is None:
                self.hidden = hidden
                return []
            case ast.Call(func=function, args=[inner]) if ast.unparse(function).endswith(f".{_TANH}"):
                return [*self._steps(inner), (_TANH, "")]
            case ast.Call(func=ast.Attribute(value=inner, attr=method)) if method in (*_CASTS, _TANH):
                return [*self._steps(inner), *[(_TANH, "")] * (method == _TANH)]
            case ast.BinOp(left=left, op=ast.Mult() | ast.Div() as op, right=right):
                if not self._is_in(right):
                    return [*self._steps(left), ("*" if isinstance(op, ast.Mult) else "/", _operand(right))]
                if not self._is_in(left) and isinstance(op, ast.Mult):
                    return [*self._steps(right), ("*", _operand(left))]
        raise Unfit

    def _is_in(self, node: ast.AST) -> bool:
        return self.variable in names_in(node) or f"{self.head}(" in ast.unparse(node)


def fused_forward(copy: Copy, head: Head) -> Replacement:
    function, attribute = copy.function("lce_forward"), f"self.{head.name}"
    body = function.body
    start = next((at for at, each in enumerate(body) if f"{attribute}(" in ast.unparse(each)), None)
    end, (loss, call) = _loss_in(body)
    if start is None or function.args.kwarg is None:
        raise Unfit(f"Its forward doesn't call `{attribute}` and pass keyword arguments on to its loss.")
    logits = _Logits(ast.unparse(_argument(call, 0, "logits")), attribute)
    on_logits = [each for each in body[start:end] if each is body[start] or logits.variable in names_in(each)]
    for each in on_logits:
        logits.follow(each)
    logits.settle()
    _check_the_rest(logits, body[end], call, body[end + 1 :])
    if head.has_bias and logits.scales:
        raise Unfit("It scales logits that have a bias.")
    kwargs = function.args.kwarg.arg
    conditions = ["skip_logits", f"_can_fuse(self, {attribute}, {ast.unparse(logits.hidden or call)})"]
    conditions += [f"{attribute}.bias is None"] * (not head.has_bias)
    conditions += (ast.unparse(ast.UnaryOp(ast.Not(), each)) for each in logits.exceptions)
    fused = _FUSED.format(
        logits=logits.variable,
        fields_unset=" = ".join(head.fields),
        fields=", ".join(head.fields),
        conditions=" and ".join(conditions),
        kwargs=kwargs,
        loss=loss,
        call=_fused_call(logits, head, kwargs),
        unfused=indent("\n".join(map(ast.unparse, [*on_logits, body[end]])), "    "),
    )
    function.args.args.append(ast.arg("skip_logits"))
    function.args.defaults.append(ast.Constant(None))
    imports, helpers = _with_ligers_outputs(body[end + 1 :], head, copy)
    if any(_MAKE_TUPLES & names_in(each) for each in function.decorator_list):
        function.decorator_list.insert(0, ast.Name(_KEEP_LOGITS))
        imports += ["from dataclasses import fields", "from functools import wraps"]
        helpers.append(TUPLES_WITH_LOGITS)
    # A placeholder, since the comment wouldn't survive parsing.
    function.body = [
        *(each for each in body[:end] if each not in on_logits),
        ast.Expr(ast.Name("$fused")),
        *body[end + 1 :],
    ]
    source = ast.unparse(function).replace("    $fused", "\n" + indent(fused, "    "))
    helper = (
        "llama import lce_maybe_trainable_lm_head"
        if head.name == "lm_head"
        else "loss_utils import LigerForCausalLMLoss"
    )
    imports += [f"from {_MODELS}.{helper}", f"from {_MODELS}.loss_utils import unpack_cross_entropy_result"]
    settings = {"hidden state": ast.unparse(logits.hidden or call), "softcap": logits.softcap}
    settings |= {"scale": " ".join(map(" ".join, logits.scales)), "bias": "yes" * head.has_bias}
    settings |= {"unfused where": " or ".join(map(ast.unparse, logits.exceptions))}
    return Replacement(
        flag=FUSED_LOSS,
        label="FusedLinearCrossEntropy",
        name=function.name,
        source=source,
        imports=[
            "import torch",
            "from transformers.loss.loss_utils import ForCausalLMLoss",
            *imports,
            *copy.imports_for(ast.parse(source)),
        ],
        helpers=[CAN_FUSE, *helpers],
        settings={name: its for name, its in settings.items() if its},
    )


def _loss_in(body: list[ast.stmt]) -> tuple[int, tuple[str, ast.Call]]:
    """The place of its `if`, its variable and its call."""
    for at, statement in enumerate(body):
        if (
            isinstance(statement, ast.If)
            and ast.unparse(statement.test) == "labels is not None"
            and not statement.orelse
        ):
            for each in statement.body:
                match each:
                    case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call() as call) if (
                        ast.unparse(call.func) == "self.loss_function"
                    ):
                        return at, (name, call)
    raise Unfit("It doesn't get its loss from transformers' `loss_function` whenever there are labels.")


def _check_the_rest(logits: _Logits, branch: ast.stmt, call: ast.Call, later: list[ast.stmt]) -> None:
    if ast.unparse(_argument(call, 1, "labels")) != "labels" or "shift_labels" in (each.arg for each in call.keywords):
        raise Unfit("It shifts its labels itself.")
    for each in getattr(branch, "body", []):
        if isinstance(each, ast.If) and not each.orelse and logits.variable not in names_in(each.test):
            logits.exceptions.append(each.test)
        elif getattr(each, "value", None) is not call and not ast.unparse(each).startswith("labels = labels.to("):
            raise _unreadable(each)
    for each in (each for statement in later for each in ast.walk(statement)):
        is_handed_on = isinstance(each, ast.Tuple | ast.keyword | ast.Return)
        if not is_handed_on and any(getattr(its, "id", "") == logits.variable for its in ast.iter_child_nodes(each)):
            raise Unfit(f"It reads its logits after the loss, in `{ast.unparse(each)[:80]}`.")


def _fused_call(logits: _Logits, head: Head, kwargs: str) -> str:
    hidden = " ".join([f"{_operand(logits.hidden or ast.Name(''))}.contiguous()", *map(" ".join, logits.scales)])
    given = [f"hidden_states={hidden}", f"hidden_size={logits.head}.weight.shape[-1]", "labels=labels"]
    given += ["shift_labels=shift_labels", *[f"bias={logits.head}.bias"] * head.has_bias]
    given += [*[f"final_logit_softcapping={logits.softcap}"] * bool(logits.softcap), f"**{kwargs},"]
    # Liger's own forwards use this helper, which knows the head by this name.
    if head.name == "lm_head":
        given[1] = f"hidden_size={_operand(logits.hidden or ast.Name(''))}.shape[-1]"
        return f"lce_maybe_trainable_lm_head(self, {', '.join(given)})"
    return f"LigerForCausalLMLoss(lm_head_weight={logits.head}.weight, {', '.join(given)})"


def _with_ligers_outputs(statements: list[ast.stmt], head: Head, copy: Copy) -> tuple[list[str], list[str]]:
    """Changes them in place. Returns the imports and the classes that they then need."""
    imports, helpers = [], []
    for each in (each for statement in statements for each in ast.walk(statement)):
        if isinstance(each, ast.Call) and (name := ast.unparse(each.func)) in head.outputs:
            each.func = ast.Name(f"Liger{name}")
            each.keywords += (ast.keyword(its, ast.Name(its)) for its in head.fields)
            if head.outputs[name]:
                imports.append(f"from {_MODELS}.output_classes import Liger{name}")
            else:
                fields = "".join(f"\n    {its}: Optional[torch.Tensor] = None" for its in head.fields)
                helpers.append(f"@dataclass\nclass Liger{name}({name}):{fields}")
                imports += [
                    "import torch",
                    "from dataclasses import dataclass",
                    "from typing import Optional",
                    copy.imports[name],
                ]
    return imports, helpers


def _cap_in(steps: list[_Step]) -> str:
    match steps:
        case [("/", cap), ("tanh", _), ("*", again)] if cap == again:
            return cap
    return ""


def _only_if(cap: str, test: ast.expr) -> str:
    match test:
        case ast.Compare(left=left, ops=[ast.IsNot()], comparators=[ast.Constant(value=None)]):
            if cap == ast.unparse(left.target if isinstance(left, ast.NamedExpr) else left):
                return ast.unparse(left.value if isinstance(left, ast.NamedExpr) else left)
    return f"{cap} if {ast.unparse(test)} else None"


def _argument(call: ast.Call, place: int, name: str) -> ast.expr:
    found = [*call.args[place : place + 1], *(each.value for each in call.keywords if each.arg == name)]
    return found[0] if found else call


def _operand(node: ast.expr) -> str:
    return f"({ast.unparse(node)})" if isinstance(node, ast.BinOp | ast.IfExp | ast.BoolOp) else ast.unparse(node)


def _unreadable(statement: ast.stmt) -> Unfit:
    return Unfit(f"`{ast.unparse(statement).splitlines()[0][:100]}` is neither a scale nor a softcap of its logits.")
