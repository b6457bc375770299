"""The last section of Liger's template for a pull request."""

from collections.abc import Iterable

from liger_perf_workflows.text import markdown

_BOXES = {"make test": "correctness", "make checkstyle": "code style", "make test-convergence": "convergence"}


def testing_done(gpu: str | None, checks: Iterable[str]) -> str:
    """The checks are Markdown. The template's own boxes stay empty, since those commands weren't run whole."""
    lines = [f"- Hardware Type: {markdown.text(gpu) if gpu else 'none (unmeasured dry run)'}"]
    lines += [
        *(f"- [x] {each}" for each in checks),
        *(f"- [ ] run `{it}` to ensure {aim}" for it, aim in _BOXES.items()),
    ]
    return "## Testing Done\n\n" + "\n".join(lines)
