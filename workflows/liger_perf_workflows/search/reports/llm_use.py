"""Whether a model took part in a search, and what that cost."""

from liger_perf_workflows.llm.records import LlmUse
from liger_perf_workflows.search.records import SearchRecord, Stop
from liger_perf_workflows.text import markdown


def model_note(search_record: SearchRecord) -> str:
    use = search_record.llm_use
    if not use.calls:
        nothing_ran = not search_record.variants and search_record.stop in (Stop.TARGET_MET, Stop.AT_THE_LIMIT)
        if use.absent_because and not nothing_ran:
            return f"Claude took no part: {markdown.text(use.absent_because)}."
        if not use.token_budget:
            return ""
    names = ", ".join(map(markdown.code, sorted({call.model for call in use.calls} - {""})))
    failed, cached = len(failed_calls(use)), sum(call.cached_tokens for call in use.calls)
    submitted = [each for each in search_record.variants[search_record.revised_after :] if each.from_call is not None]
    cause = use.stopped_because or use.absent_because
    return (
        f"Calls to the model{f' ({names})' if names else ''}: {len(use.calls)}, of which {failed} failed. "
        f"Its variants: {len(submitted)}, of which {sum(bool(each.rejection) for each in submitted)} rejected. "
        f"The job spent {use.tokens_spent:,} of its {use.token_budget:,} tokens ({cached:,} read from the cache)."
        + (f" The model was asked no more, because {markdown.text(cause)}." if cause else "")
    )


def failed_calls(use: LlmUse) -> list[str]:
    """Plain text."""
    return [f"Call {n} to the model failed. {call.failure}" for n, call in enumerate(use.calls, 1) if call.failure]
