"""Read one field of JSON from outside. A field of the wrong type reads as absent."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from otel_agent.formats.error_codes import code_for
from otel_agent.records.text import short_name, to_json
from otel_agent.records.wire import Json, ReplyError

_EMPTY: Json = {}
_MAX_COUNT = 2**40  # past any real count, and sums of such counts still fit an attribute


def table(value: Any) -> Json:
    if type(value) is dict:
        return value
    if value is None:
        return _EMPTY
    if isinstance(value, Mapping):
        return value
    # Programs put the SDK's own reply objects back into the history.
    return vars(value) if hasattr(type(value), "model_fields") else _EMPTY


def items(value: Any) -> Sequence[Any]:
    """Never any other iterable: reading a generator would take it from the SDK."""
    return value if isinstance(value, list | tuple) else ()


def text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def name(value: Any) -> str | None:
    return short_name(value) if value and isinstance(value, str) else None


def count(value: Any) -> int | None:
    if type(value) is int or type(value) is float:
        return int(value) if 0 <= value < _MAX_COUNT else None
    return None


def first_count(*values: Any) -> int | None:
    """The first count above 0, else 0 if one says so. Servers fill unused fields with zeros."""
    found = None
    for value in values:
        if value is not None and (number := count(value)) is not None:
            if number:
                return number
            found = 0
    return found


def number(value: Any) -> float | None:
    if (type(value) is int or type(value) is float) and 0 <= value < _MAX_COUNT:
        return float(value) if math.isfinite(value) else None
    return None


def json_text(value: Any) -> str:
    """Arguments as text. Some servers send an object where the format has a string."""
    return value if isinstance(value, str) else "" if value is None else to_json(value)


def media_mark(part: Json) -> str:
    """A short text that tells one image or file from another."""
    whole = to_json(part)
    return f"{len(whole)} {whole[:200]} {whole[len(whole) // 2 :][:64]} {whole[-64:]}"


def reply_error(error: Any) -> ReplyError | None:
    """An error object or string in a reply's body."""
    if not error:
        return None
    fields = table(error)
    status = count(fields.get("code")) or count(fields.get("status"))
    code = code_for(status if status and 400 <= status < 600 else None, to_json(error))
    # The server's own type is free text and may quote content, so ours stands in for it.
    return ReplyError(code, code, text(fields.get("message")) or text(error))
