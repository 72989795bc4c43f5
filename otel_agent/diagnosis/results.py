"""Judge a tool's result by its shape. One that merely mentions an error has not failed."""

import re
from collections.abc import Mapping

from otel_agent.records.steps import Failure
from otel_agent.records.text import from_json

MAX_PARSED_CHARS = 20_000  # Errors are short, so a longer result is data.
CLIP_MARKER = "[otel_agent: result clipped"

_TRACEBACK = "Traceback (most recent call last):"
_EXCEPTION_LINE = re.compile(r"(?:[a-z_][\w]*\.)*([A-Z]\w*(?:Error|Exception))(?::|\(|$)")
_ERROR_LINE = re.compile(
    r"(?:\[error\]|<(?:tool_use_)?error>|(?:tool |fatal )?(?:error|exception|failed)\s*:"
    r"|error (?:executing|calling|running|invoking|while|in tool)\b"
    r"|an error occurred\b|tool (?:\S+ )?(?:call |execution )?failed\b"
    r"|(?:unknown|no such|invalid) (?:tool|function)(?: name)?(?::| ['\"`]|\W*$| \w+\W*$)"
    r"|(?:tool|function) (?:\S+ )?(?:was )?(?:not found|does not exist)"
    r"|\d+ validation errors?\b|(?:错误|失败|异常)[:\N{FULLWIDTH COLON}])",
    re.IGNORECASE,
)
_NO_ERROR = re.compile(
    r"(?:error|failed|exception)\s*:\s*(?:0\b|(?:none|null|false|no)\W*?(?:\n|$))", re.I
)
_TIMEOUT = re.compile(r"timed? ?out|deadline exceeded|超时", re.IGNORECASE)
_CUT_MARKER = re.compile(
    r"[\[(<][^\[\]()<>\n]{0,60}(?:truncated|已截断)[^\[\]()<>\n]{0,80}[\])>]\W{0,8}$"
    r"|(?:\.\.\.|…) ?truncated\W{0,8}$",
    re.IGNORECASE,
)
_NOTHING = re.compile(
    r"(?:|null|none|\[\s*\]|\{\s*\}|\"\"|(?:no|0) (?:\w+ ){0,2}"
    r"(?:results?|match(?:es)?|memories|documents|hits)(?: (?:were )?found)?(?: for .{0,200})?\.?)",
    re.IGNORECASE,
)
# The keys of an error response. An object with other keys too, such as a job's record, is data.
_ERROR_RESPONSE_KEYS = {
    *("error", "errors", "status", "ok", "success", "message", "msg", "code", "status_code"),
    *("detail", "details", "type", "reason", "hint", "traceback", "retryable", "tool"),
    *("error_type", "error_code", "error_message", "exception", "request_id"),
}


def _says_error(value: Mapping[object, object]) -> bool:
    if value.get("is_error") is True or value.get("isError") is True:
        return True
    if value.get("ok") is True or value.get("success") is True:
        return False
    if value.get("ok") is False or value.get("success") is False:
        return True
    carries_data = any(item for key, item in value.items() if key not in _ERROR_RESPONSE_KEYS)
    error = value.get("error") or value.get("exception")
    if isinstance(error, str | dict) or error is True:
        status = value.get("status")
        return not carries_data or status is None or status == "error"
    return not carries_data and (value.get("status") == "error" or bool(value.get("errors")))


def result_failure(text: str, flagged: bool | None = None) -> Failure | None:
    """How a result failed, if it did. `flagged` is the format's own error flag."""
    head = text[:2000].lstrip()
    line = _EXCEPTION_LINE.match(head)
    if flagged:
        failed = True
    elif head.startswith("{"):
        value = from_json(text) if len(text) <= MAX_PARSED_CHARS else None
        failed = (
            _says_error(value) if isinstance(value, dict) else bool(re.match("{'error': '", head))
        )
    else:
        # A long text that opens with such a line is a log or a page about an error.
        opens_as_error = (line or _ERROR_LINE.match(head)) and not _NO_ERROR.match(head)
        failed = (
            head.startswith(_TRACEBACK)
            or text.endswith("Fix the errors and try again.")
            or bool(opens_as_error and len(text) <= 4000)
        )
    if not failed:
        return None
    # A type parsed out of the text would be content, so it is not reported.
    timed_out = _TIMEOUT.search(head) or _TIMEOUT.search(text[-300:])
    return Failure("tool_failed", "tool_error", timed_out=timed_out is not None)


def is_empty(text: str) -> bool:
    if len(text) > 300:
        return False
    if _NOTHING.fullmatch(text.strip()):
        return True
    value = from_json(text) if text.lstrip().startswith("{") else None
    if not isinstance(value, dict):
        return False
    lists = [item for item in value.values() if isinstance(item, list)]
    return bool(lists) and not any(lists)


def was_cut(text: str) -> bool:
    """Whether a result ends in a marker that says it was shortened."""
    tail = text[-240:]
    if CLIP_MARKER in tail:
        return True
    return ("runcated" in tail or "RUNCATED" in tail or "已截断" in tail) and bool(
        _CUT_MARKER.search(tail)
    )
