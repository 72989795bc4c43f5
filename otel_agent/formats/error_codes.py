"""The error code for what a provider said in an error reply."""

import re

from otel_agent.records.names import ErrorCode

_CONTEXT = re.compile(
    r"context[_ ](length|window|size|limit).{0,80}(exceed|overflow|only|too )|maximum context"
    r"|(exceed|longer than|greater than|overflow).{0,120}context[_ ](length|window|size|limit)"
    r"|prompt is too long|input is too long"
    r"|reduce the length of|input token count.{0,40}exceeds|maximum prompt length"
    r"|range of input length|exceeded model token limit|too many input tokens|上下文.{0,8}(超|过长)"
)
_QUOTA = re.compile(
    r"insufficient[_ ](quota|balance|credits?|funds)|credit balance|billing_(hard_limit|not_active)"
    r"|billing_error|arrearage|out of credits|余额不足|欠费"
)
_FILTERED = re.compile(
    r"content[_ ](filter|policy|management)|data_?inspection_?failed|content exists risk"
)
# Tried in order on an error that came with no status that decides its code.
_BY_WORDS: tuple[tuple[re.Pattern[str], ErrorCode], ...] = (
    (re.compile(r"rate[_ ]?limit|too many requests|throttl|resource_exhausted"), "rate_limited"),
    (re.compile(r"authentication|invalid[_ ]api[_ ]key|unauthori[sz]ed|permission"), "auth"),
    (re.compile(r"time(d)?[_ ]?out|deadline"), "timeout"),
    (re.compile(r"invalid[_ ](request|prompt|argument)"), "bad_request"),
)
_BY_STATUS: dict[int, ErrorCode] = {
    401: "auth",
    402: "quota_exhausted",
    403: "auth",
    408: "timeout",
    429: "rate_limited",
    504: "timeout",
    524: "timeout",
}


def code_for(status: int | None, text: str) -> ErrorCode:
    """The code for an error reply. Its words come first, because statuses are often wrong."""
    text = text[:4000].lower()
    if _QUOTA.search(text):
        return "quota_exhausted"
    if _CONTEXT.search(text):
        return "context_length_exceeded"
    if _FILTERED.search(text):
        return "content_filtered"
    if "tool_use_failed" in text or "json_validate_failed" in text:  # Groq's codes for bad output
        return "output_rejected"
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    if status is not None and status >= 400:
        if "api key not valid" in text:
            return "auth"
        return "bad_request" if status < 500 else "provider_error"
    return next((code for words, code in _BY_WORDS if words.search(text)), "provider_error")
