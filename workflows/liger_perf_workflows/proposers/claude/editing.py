"""How a model's replacements become sources."""

import ast
from collections.abc import Mapping

from liger_perf_workflows.llm.agent import BadCall
from liger_perf_workflows.proposers.claude.tools import Replacement


def edited(sources: Mapping[str, str], replacements: list[Replacement]) -> dict[str, str]:
    now = dict(sources)
    for number, each in enumerate(replacements, start=1):
        if each.path not in now:
            raise BadCall(f"Replacement {number} is in `{each.path[:120]}`, but may change only: {', '.join(now)}.")
        if (count := now[each.path].count(each.find)) != 1:
            raise BadCall(f"The text that replacement {number} finds occurs {count} times, not once.")
        before, _, after = now[each.path].partition(each.find)
        if each.through not in after:
            raise BadCall(f"The `through` of replacement {number} doesn't occur after the text that it finds.")
        now[each.path] = before + each.replace + after[after.index(each.through) + len(each.through) :]
    for path in {each.path for each in replacements}:
        _check_syntax(path, now[path])
    return now


def _check_syntax(path: str, source: str) -> None:
    try:
        ast.parse(source)
    except SyntaxError as error:
        line = (error.text or "").strip()[:120]
        raise BadCall(f"The edited `{path}` isn't Python: {error.msg}, at line {error.lineno}: {line}") from error
    except (ValueError, RecursionError, MemoryError) as error:
        raise BadCall(f"The edited `{path}` can't be parsed ({type(error).__name__}).") from error
