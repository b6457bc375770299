"""Rewrites across Liger's dispatcher.

Other backends share a dispatched op's contract, so its default can't change. The Triton backend gets a further
`mode` instead, and the caller asks for it only where the dispatcher picks that backend.
"""

import re
from dataclasses import dataclass

import libcst as cst

from liger_perf_workflows.source.edits import Edits
from liger_perf_workflows.source.flow import Flow
from liger_perf_workflows.source.insertions import importing
from liger_perf_workflows.source.op_files import Project
from liger_perf_workflows.source.syntax import argument, code, find, first_code, mentioned, statements
from liger_perf_workflows.source.values import Value, unpacked

LEAN = "lean"
_BACKENDS, _RESOLVE = "liger_kernel.backends", "resolve_impl"
_ONE_MODE = re.compile(r"mode='\w+'")


@dataclass(frozen=True)
class Dispatch:
    """The one call in the kernel's own files that reaches a registered backend function."""

    caller: Flow
    call: cst.Call
    backend: Flow
    registration: cst.Call

    def given(self, parameter: str) -> Value | None:
        return self.caller[self.call].given(self.backend.parameters.index(parameter) + 1, parameter)

    def result(self, returned: Value) -> Value | None:
        """What the caller calls something that the backend returns."""
        match self.backend.returned():
            case [Value("Tuple", items)] if returned in items:
                return unpacked(self.caller[self.call], items.index(returned), len(items))
            case [only] if only is returned:
                return self.caller[self.call]
        return None

    def add_mode(self, project: Project, edits: Edits) -> None:
        """Afterwards both functions have a variable `lean`."""
        if LEAN in mentioned(self.backend.function):
            return
        checks = [each for each in find(self.backend.function, cst.Comparison) if code(each.left) == "mode"]
        listed = [each for owner in (*checks, _keyword(self.registration, "modes")) for each in find(owner, cst.Tuple)]
        for modes in listed:
            edits.replace(
                modes, "({})".format(", ".join([*(code(each.value) for each in modes.elements), f'"{LEAN}"']))
            )
        for text in (text for each in checks for text in find(self.backend.statement(each), cst.FormattedStringText)):
            # The complaint about another mode would no longer be true.
            edits.change(text, lambda its: its.with_changes(value=_ONE_MODE.sub(rf"\g<0> or '{LEAN}'", its.value)))
        opening = first_code(self.backend.function)
        is_checked_first = any(opening is self.backend.statement(each) for each in checks)
        body = statements(self.backend.function)
        edits.before(
            body[body.index(opening) + is_checked_first],
            f"\n# This mode trades the contract above for fewer full-size temporaries; `{self.caller.name}` uses it.\n"
            f'{LEAN} = mode == "{LEAN}"',
        )
        op, name = code(self.call.args[0].value), code(_keyword(self.registration, "impl_name"))
        impl, mode = _keyword(self.call, "impl"), _keyword(self.call, "mode")
        tensor = self.caller.parameters[0]
        edits.before(
            first_code(self.caller.function),
            f"# Only the Triton implementation has the {LEAN} mode.\n"
            f"selected = {_RESOLVE}({op}, {code(impl)}, {tensor}.device if {tensor}.is_cuda else None)\n"
            f"{LEAN} = {code(mode)} is None and selected.impl_name == {name}",
        )
        edits.replace(mode, f'"{LEAN}" if {LEAN} else {code(mode)}')
        edits.change(project.modules[self.caller.path], lambda module: importing(module, _BACKENDS, _RESOLVE))


def dispatch_to(project: Project, backend: Flow) -> Dispatch | None:
    decorators = [each.decorator for each in backend.function.decorators if isinstance(each.decorator, cst.Call)]
    registration = next((each for each in decorators if code(each.func).startswith("register_")), None)
    if registration is None or not _has(registration, "impl_name", "modes") or "mode" not in backend.parameters:
        return None
    op = code(registration.args[0].value)
    calls = [(host, call) for host in project.hosts for call in host.calls("dispatch") if host[call].args[0].text == op]
    if len(calls) != 1 or not any(f"def {_RESOLVE}(" in source for source in project.others.values()):
        return None
    ((caller, call),) = calls
    if not _has(call, "impl", "mode") or not caller.parameters:
        return None
    if f'{LEAN} = mode == "{LEAN}"' not in code(backend.function):
        # The choice is made on the caller's first line, from its parameters.
        is_known = all(caller[_keyword(call, each)].op == "parameter" for each in ("impl", "mode"))
        is_tensor = any(each.text == caller.parameters[0] for each in caller[call].args[1].parts)
        if (
            not is_known
            or not is_tensor
            or {LEAN, "selected"} & (mentioned(caller.function) | mentioned(backend.function))
        ):
            return None
    return Dispatch(caller, call, backend, registration)


def _has(call: cst.Call, *keywords: str) -> bool:
    return all(argument(call, None, each) for each in keywords)


def _keyword(call: cst.Call, name: str) -> cst.BaseExpression:
    return cst.ensure_type(argument(call, None, name), cst.Arg).value
