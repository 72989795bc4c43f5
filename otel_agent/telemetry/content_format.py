"""Content in the GenAI conventions' format, as valid JSON within a number of bytes."""

import re
from collections.abc import Sequence
from itertools import repeat
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from otel_agent.formats.transcript import Messages
from otel_agent.records.scrubbing import cut, scrub
from otel_agent.records.text import short_name
from otel_agent.records.wire import Message

MAX_MESSAGES = 50
CUT_NOTE = " [cut]"
_OPENING = 2  # the system prompt and the task
_FRAME_BYTES = 100  # about what the JSON around one text takes
_SMALLEST_SHARE = 16  # messages are left out before a text is cut below this part of the limit
_MAX_BRACKETS = 24
_HUGE_NUMBER = re.compile(r"[0-9]{19}")  # OTLP cannot carry such a number
_APART = "\0\n\0"  # joins texts so that `scrub` finds nothing that spans two of them
_MAX_CLEAN = 8_192
_clean: set[int] = set()  # hashes of the texts in which `scrub` found nothing


class Fitted(NamedTuple):
    value: Any
    json: str
    cut: bool
    messages: int  # how many it holds


def _texts(message: Message) -> list[str]:
    _, text, calls, results, _ = message
    texts = [text] if text else []
    for call in calls:
        texts.append(call.arguments)
    for result in results:
        texts.append(result.text)
    return texts


def choose(messages: Messages, start: int, limit: int) -> list[Message]:
    """The opening messages, and as many of the latest as there is room for."""
    count, room, least = len(messages), limit, limit // _SMALLEST_SHARE
    middle = min(start + _OPENING, count - 1)
    order = [count - 1, *range(start, middle), *range(count - 2, middle - 1, -1)[:MAX_MESSAGES]]
    chosen: dict[int, Message] = {}
    for index in order[:MAX_MESSAGES] if count > start else ():
        for size in map(len, _texts(message := messages[index])):
            room -= (size if size < least else least) + _FRAME_BYTES
        if room < 0 and chosen:
            break
        chosen[index] = message
    return [*map(chosen.__getitem__, sorted(chosen))]


def _level(sizes: list[int], room: int) -> int:
    """The size to cut the longest texts to, so that all of them fit in `room`."""
    for left, size in zip(range(len(sizes), 0, -1), sorted(sizes), strict=True):
        if size * left > room:
            return max(room // left, 0)
        room -= size
    return max(sizes, default=0)


def _size(text: str, limit: int) -> int:
    return len(text) if text.isascii() else len(text[: limit + 1].encode("utf-8", "replace"))


def _shortened(texts: list[str], level: int) -> tuple[list[str], bool]:
    shortened, any_cut = [], False
    for text in texts:
        if len(text) > level or not text.isascii():
            text, was_cut = cut(text, level)
            if was_cut:
                text, any_cut = text + CUT_NOTE, True
        shortened.append(text)
    return shortened, any_cut


def _scrubbed(texts: list[str], secrets: tuple[str, ...]) -> list[str]:
    """Most texts hold nothing to take out, and most were seen in the round before."""
    keys = [*map(hash, zip(texts, repeat(secrets)))]
    unseen = [text for text, key in zip(texts, keys, strict=True) if key not in _clean]
    if unseen and scrub(joined := _APART.join(unseen), secrets) != joined:
        return [scrub(text, secrets) for text in texts]
    if len(_clean) > _MAX_CLEAN:
        _clean.clear()
    _clean.update(keys)
    return texts


def _arguments(text: str) -> Any:
    if text.count("{") + text.count("[") > _MAX_BRACKETS or _HUGE_NUMBER.search(text):
        return text
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError:
        return text


def _as_convention(messages: Sequence[Message], texts: list[str]) -> list[dict[str, Any]]:
    take = iter(texts).__next__
    shaped = []
    for role, text, calls, results, media in messages:
        parts: list[dict[str, Any]] = [{"type": "text", "content": take()}] if text else []
        for call in calls:
            named = {"type": "tool_call", "id": short_name(call.id), "name": short_name(call.name)}
            parts.append({**named, "arguments": _arguments(take())})
        for result in results:
            call_id = short_name(result.call_id)
            parts.append({"type": "tool_call_response", "id": call_id, "response": take()})
        if media:
            parts.append({"type": "omitted", "count": len(media)})
        shaped.append({"role": role, "parts": parts})
    return shaped


def fit_messages(
    messages: Sequence[Message], limit: int, secrets: tuple[str, ...], **fields: str
) -> Fitted:
    """The messages, with their longest texts cut if need be. `fields` are added to each message."""
    texts = [text for message in messages for text in _texts(message)]
    sizes = [_size(text, limit) for text in texts]
    # If texts must be cut anyway, leave room for the JSON around them, so that one try is enough.
    room = limit if sum(sizes) <= limit else (limit - _FRAME_BYTES * len(texts)) * 7 // 8
    level = _level(sizes, room)
    texts, was_cut = _shortened(texts, level)
    texts = clean = _scrubbed(texts, secrets)
    while True:
        value = _as_convention(messages, texts)
        if fields:
            value = [{**message, **fields} for message in value]
        data = to_json(value, inf_nan_mode="strings")
        if len(data) <= limit:
            return Fitted(value, data.decode(), was_cut, len(messages))
        if not level:
            break
        sizes = [min(_size(text, limit), level) for text in clean]
        level = min(_level(sizes, sum(sizes) * limit // len(data) * 9 // 10), level - 1)
        texts, was_cut = _shortened(clean, level)[0], True
    if len(messages) > 1:
        return fit_messages(messages[-1:], limit, secrets, **fields)._replace(cut=True)
    return Fitted([], "[]", True, 0)


def fit_text(text: str, limit: int, secrets: tuple[str, ...]) -> tuple[str, bool]:
    head, was_cut = cut(text, limit)
    head = scrub(head, secrets)
    if was_cut or _size(head, limit) > limit:  # what stands in for a secret may be longer
        return (cut(head, max(limit - len(CUT_NOTE), 0))[0] + CUT_NOTE)[:limit], True
    return head, False


def fit_json(text: str, limit: int, secrets: tuple[str, ...]) -> tuple[str, bool]:
    """JSON text as it is; other text, or JSON that had to be cut, as a JSON string."""
    text, was_cut = fit_text(text, limit, secrets)
    if not was_cut:
        try:
            from_json(text, allow_inf_nan=False)
            return text, False
        except ValueError:
            pass
    while len(data := to_json(text)) > limit and text:
        room = _size(text, limit) * limit // len(data) - len(CUT_NOTE) - 2
        text, was_cut = (cut(text, room)[0] + CUT_NOTE if room > 0 else ""), True
    return data.decode(), was_cut
