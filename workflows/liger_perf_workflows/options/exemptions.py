"""The paths that a repository lists as needing no judging."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from liger_perf_workflows.options.values import quoted
from liger_perf_workflows.record import Refusal

SETTINGS_FILE, SETTING = ".github/liger-perf.yml", "bench_ignore"
_LONGEST = 200


def pattern(word: str) -> str:
    plain = word.strip().removeprefix("./").strip("/")
    if not plain.startswith(("src/", "*")) or len(plain) > _LONGEST:
        example = "such as `src/liger_kernel/ops/backends/_ascend` or `*.md`"
        raise Refusal(f"{quoted(word)} is not a path under `src/` or a pattern, {example}.")
    return plain


def is_exempt(path: str, patterns: Iterable[str]) -> bool:
    """A folder stands for all that is in it, and `*` for any text, slashes included."""
    return any(fnmatchcase(path, each) or fnmatchcase(path, f"{each}/*") for each in patterns)
