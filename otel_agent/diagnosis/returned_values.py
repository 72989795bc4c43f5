"""What a tool returned, as the text that a model would get."""

from dataclasses import is_dataclass
from typing import Any, NamedTuple

from otel_agent.records.text import to_text

MAX_BLOCKS = 1_000  # A longer list is data, not content blocks.

_DATA = (str, dict, list, tuple, set, int, float, type(None))
_TEXT_BLOCKS = ("text", "input_text", "output_text", "resource")
_MEDIA_BLOCKS = (
    *("image", "image_url", "input_image", "audio", "input_audio", "video"),
    *("file", "input_file", "document", "resource_link"),
)
# A record that merely has `"type": "file"`, as in a folder's listing, has none of these.
_MEDIA_FIELDS = (
    *("data", "source", "image_url", "base64", "file_data", "file_id", "file_url"),
    *("input_audio", "file", "uri"),
)


class Result(NamedTuple):
    text: str | None = None  # None where we cannot tell what the model gets
    flagged: bool = False  # it carries an error flag
    has_media: bool = False


def read_result(value: object) -> Result:
    if isinstance(value, str):
        return Result(value)
    if isinstance(value, Exception):
        return Result(None, flagged=True)
    if _is_mcp_result(value):
        flagged = _field(value, "is_error") is True or _field(value, "isError") is True
        content = _field(value, "content")
        data = _field(value, "structured_content") or _field(value, "structuredContent")
        return read_result(content or data or "")._replace(flagged=flagged)
    blocks = value if isinstance(value, list | tuple) else (value,)
    if len(blocks) <= MAX_BLOCKS and not all(isinstance(block, str) for block in blocks):
        # An image is billed by its size in pixels, not by the length of its base64.
        rest = [block for block in blocks if not _is_media(block)]
        texts = [text for text in map(_text_of, rest) if text is not None]
        if len(texts) == len(rest):
            return Result("\n".join(texts), has_media=len(rest) < len(blocks))
        if len(rest) < len(blocks):
            return Result(to_text(rest), has_media=True)
    return Result(to_text(value) if isinstance(value, _DATA) or _is_record(value) else None)


def _is_record(value: object) -> bool:
    return hasattr(type(value), "model_dump") or is_dataclass(type(value))


def _field(value: object, name: str) -> Any:
    """Read a field directly, because a property would run the program's code."""
    if isinstance(value, dict):
        return dict.get(value, name)
    return getattr(value, "__dict__", {}).get(name) if _is_record(value) else None


def _is_mcp_result(value: object) -> bool:
    if isinstance(value, dict):
        return "isError" in value and isinstance(value.get("content"), list)
    return type(value).__name__ == "CallToolResult"


def _is_media(block: object) -> bool:
    if _field(block, "type") == "resource":
        return _field(_field(block, "resource"), "blob") is not None
    if _field(block, "type") in _MEDIA_BLOCKS:
        return any(_field(block, name) for name in _MEDIA_FIELDS)
    return isinstance(_field(block, "data"), bytes)


def _text_of(block: object) -> str | None:
    if isinstance(block, str):
        return block
    kind = _field(block, "type")
    text = _field(_field(block, "resource") if kind == "resource" else block, "text")
    return text if kind in _TEXT_BLOCKS and isinstance(text, str) else None
