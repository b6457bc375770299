"""What a variant's source may do, decided by reading it. Only what it adds to the original counts.

The file's role decides: all Python must parse, the package keeps its signatures, and kernels keep to the allow-list.
This turns away cheats and accidents early and with a clear reason. It is no security boundary: the sandbox is.
"""

import ast
import re
from collections import Counter
from itertools import chain

from liger_perf_workflows.coverage.statements import differing, meaning, statements_of
from liger_perf_workflows.judging.static_checks.conduct import misconduct
from liger_perf_workflows.judging.static_checks.signatures import changed_signatures
from liger_perf_workflows.liger.paths import SHARED_HELPERS, Role, role_of
from liger_perf_workflows.liger.top_level_names import definitions_in
from liger_perf_workflows.patch import Patch

# A name or an attribute, as `ast.dump` gives it.
_FOR_THE_COMPILER = re.compile(r"(id|attr)='(_dynamo|compiled?|compiler)'")


def objection_to(patch: Patch, imported_elsewhere: set[str]) -> str:
    """Empty when the variant may run."""
    for path, change in patch.files.items():
        if (role := role_of(path)) is Role.TEXT:
            continue
        try:
            before, after = ast.parse(change.old_text), ast.parse(change.new_text)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            cause = str(error).replace("<unknown>, ", "")
            return f"Its version of `{path}` is not valid Python. {type(error).__name__}: {cause}"
        if role in (Role.TEST, Role.SCRIPT):
            continue
        if changed := next(changed_signatures(before, after, imported_elsewhere), None):
            return f"It {changed}, which other code relies on."
        if path == SHARED_HELPERS and (retuned := _redefined(path, change.old_text, change.new_text)):
            return f"It changes `{retuned[0]}` in `{path}`, which other kernels share. A variant may only add there."
        if role is Role.WRAPPER:
            continue
        inherited = Counter(deed for _, deed in misconduct(before))
        for line, deed in sorted(misconduct(after), key=lambda each: each[0] in patch.new_lines(path)):
            # A name that the original uses may be used again. State may not grow.
            inherited[deed] -= deed.startswith("keeps")
            if inherited[deed] < (0 if deed.startswith("keeps") else 1):
                return f"At `{path}:{line}` it {deed}, which a variant may not."
    return ""


def doubt_about(patch: Patch, is_dry: bool) -> str:
    """What no run can show to be harmless. Empty if there is nothing."""
    for path, change in patch.files.items():
        edited = chain(*differing(statements_of(change.old_text), statements_of(change.new_text)))
        if is_dry and any(_FOR_THE_COMPILER.search(f"{each.guard} {meaning(each.header)}") for each in edited):
            return f"It changes what `{path}` tells torch.compile, which a dry run doesn't use."
        if change.new_text.count("debug_barrier(") < change.old_text.count("debug_barrier("):
            return f"It removes a barrier from `{path}`, and no run can show that this leaves no race."
    return ""


def _redefined(path: str, before: str, after: str) -> list[str]:
    now = definitions_in(path, after)
    return [name or "what importing does" for name, its in definitions_in(path, before).items() if now.get(name) != its]
